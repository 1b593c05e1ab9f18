"""Runs the front end alone, on a signature written as in Triton's `ASTSource`."""

import minitri.language as tl
from minitri import ir
from minitri.lang.kernel import BuildOptions, Constant, Descriptor, Parameter, build_kernel


def build(function, signature="", options=None, **constants):
    """Verified IR. `signature` gives the types of the parameters that are not in `constants`, in order."""
    types = iter(signature.split())
    arguments = {}
    for name in function.arg_names:
        if name in constants:
            value = constants.pop(name)
            arguments[name] = value if isinstance(value, Descriptor) else Constant(value)
        elif (spelling := next(types, None)) is not None:
            arguments[name] = Parameter(tl.str_to_ty(spelling))
    arguments |= {name: Constant(value) for name, value in constants.items()}
    kernel = build_kernel(function, arguments, BuildOptions(**(options or {})))
    ir.verify(kernel)
    return kernel


def count(kernel, *names):
    return len(kernel.body.find(*names))
