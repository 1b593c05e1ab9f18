"""Makes kernels from text, and either runs them or only builds their IR."""

import itertools
import linecache
import math
import textwrap

import ml_dtypes
import numpy as np

import minitri
import minitri.language as tl
from minitri import ir
from minitri.lang.python.kernel import BuildOptions, Constant, Descriptor, Parameter, build_kernel

_cells = itertools.count()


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


def define(text, **names):
    """The names that this module text defines. Its source is kept as IPython keeps a cell's."""
    text, file = textwrap.dedent(text).lstrip("\n"), f"<cell-{next(_cells)}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    namespace = {"__name__": "cell", "minitri": minitri, "tl": tl, **names}
    exec(compile(text, file, "exec"), namespace)
    return namespace


def kernel_of(parameters, body, **names):
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return define(f"@minitri.jit\ndef kernel({parameters}):\n{body}\n", **names)["kernel"]


NUMPY_TYPES = {
    "int1": np.bool_, "fp16": np.float16, "fp32": np.float32, "fp64": np.float64, "bf16": ml_dtypes.bfloat16,
    "fp8e4nv": ml_dtypes.float8_e4m3fn, "fp8e5": ml_dtypes.float8_e5m2,
    **{f"{sign}int{bits}": np.dtype(f"{sign}int{bits}").type for sign in ("", "u") for bits in (8, 16, 32, 64)},
}  # fmt: skip
_TYPE_NAMES = {np.dtype(numpy_type): name for name, numpy_type in NUMPY_TYPES.items()}


@minitri.jit
def _addresses(pointer, shape: tl.constexpr):
    return pointer + tl.reshape(tl.arange(0, math.prod(shape)), shape)


def _program(text, arrays, outputs, ending, names):
    *statements, last = textwrap.dedent(text).strip("\n").split("\n")
    loads = [f"{name} = tl.load(_addresses({name}_ptr, {array.shape}))" for name, array in arrays.items()]
    parameters = ", ".join([*(f"{name}_ptr" for name in arrays), *outputs])
    return kernel_of(parameters, "\n".join([*loads, *statements, f"result = {last}", *ending]), **names)


def _types_and_shapes(text, arrays, names):
    seen = []
    note = minitri.constexpr_function(lambda result: seen.append(result))
    kernel = _program(text, arrays, [], ["note(result)"], names | {"note": note})
    pointers = {f"{name}_ptr": tl.pointer_type(tl.dtype(_TYPE_NAMES[each.dtype])) for name, each in arrays.items()}
    build_kernel(kernel, {name: Parameter(pointer) for name, pointer in pointers.items()}, BuildOptions())
    return seen[0]


def compute(text, num_warps=4, **given):
    """Run statements that end in an expression, and give its value, or tuple of values, as NumPy arrays.

    Each NumPy argument is loaded as a block of its own shape. Any other is a global of the kernel.
    """
    arrays = {
        name: np.array(each, order="C") for name, each in given.items() if isinstance(each, np.ndarray | np.generic)
    }
    names = {name: each for name, each in given.items() if name not in arrays} | {"_addresses": _addresses}
    result = _types_and_shapes(text, arrays, names)
    several = isinstance(result, tuple)
    outputs = [np.zeros(each.shape, NUMPY_TYPES[each.dtype.name]) for each in (result if several else [result])]
    stores = [
        f"tl.store(_addresses(out{number}, {output.shape}), result{f'[{number}]' if several else ''})"
        for number, output in enumerate(outputs)
    ]
    kernel = _program(text, arrays, [f"out{number}" for number in range(len(outputs))], stores, names)
    kernel[(1,)](*arrays.values(), *outputs, num_warps=num_warps)
    return outputs if several else outputs[0]


def assert_same(actual, expected):
    """The same type, shape and values. NaNs are equal."""
    if isinstance(actual, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
        return
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    exact = np.float64 if actual.dtype.kind not in "iub" else actual.dtype
    np.testing.assert_array_equal(actual.astype(exact), expected.astype(exact))


def sample(shape, dtype=np.float32, low=-50, high=50, seed=0):
    """Small whole numbers, on which sums and products are exact in any order."""
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)
