"""Writes a compiled kernel's `run`: Triton's low-level launch, which Inductor calls for each of its kernels.

Under Triton Inductor launches from C++, so this has to be quicker than a warm launch. It can be: the kernel is chosen
already, and the caller names the stream and, by the function's handle, the device. For `add(x, n, BLOCK)`:

    def run(x, y, z, stream, function, packed, metadata, enter_hook, exit_hook, a0, a1, a2=None):
        device, ordinal, launcher, dtypes = ready[function]
        v0 = a0.data_ptr()
        if a0.get_device() == ordinal and a0.dtype is dtypes[0] and not (v0 & 15 or a1 & 15):
            launcher((x, y, z), stream, (v0, a1), (a0, None))

Whatever does not fit that goes the way of `kernel[grid](...)`, which gives the result or the error.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Collection, Mapping
from typing import Any

from minitri.lang.semantics.arguments import Argument, Constant, Parameter
from minitri.runtime.finish import listed
from minitri.runtime.opaque import opaque

_TEXT = """
def run(x, y, z, stream, function, packed, metadata, enter_hook, exit_hook, {declared}):
    try:
        device, ordinal, launcher, dtypes = ready[function]
        {addresses}
        fits = {fits}
    except (KeyError, AttributeError, TypeError):
        fits = False
    if fits:
        try:
            broken = launcher((x, y, z), stream, values := ({values}), arrays := ({arrays}))
            if broken:
                without(broken).launch(device, (x, y, z), stream, values, arrays)
            return
        except PackingError:
            pass
    slowly((x, y, z), stream, function, ({arguments}))
"""


def _goes_as_it_is(argument: Argument) -> bool:
    if not isinstance(argument, Parameter):
        return isinstance(argument, Constant)
    return not argument.type.is_floating() or argument.type.primitive_bitwidth >= 32


def _constant_test(text: str, constant: Constant) -> str:
    """Whether an argument that was specialised is the same again, or a placeholder."""
    if type(constant.value) is int:
        return f"({text} is None or isinstance({text}, int) and {text} == {constant.value})"
    return f"{text} is None" if constant.is_inferred else f"({text} is None or type({text}) is int)"


def write_run(
    name: str, named: Mapping[str, Argument], ignored: Collection[str], sensitive: Collection[int], **exits: Any
) -> Callable[..., None]:
    """`exits` are the names that the text leaves open: `ready`, `without` and `slowly`."""
    arguments = list(named.values())
    texts = [f"a{at}" for at in range(len(arguments))]
    needed = max((at + 1 for at, argument in enumerate(arguments) if not isinstance(argument, Constant)), default=0)
    addresses = []
    tests = [str(all(map(_goes_as_it_is, arguments)))]
    values = []
    arrays = []
    for at, (parameter_name, argument) in enumerate(named.items()):
        if isinstance(argument, Constant) and parameter_name not in ignored:
            tests.append(_constant_test(texts[at], argument))
        elif isinstance(argument, Parameter) and argument.type.is_ptr():
            tests.append(f"{texts[at]}.dtype is dtypes[{at}]")
        elif isinstance(argument, Parameter) and argument.type.is_bool():  # which packing would make of anything
            tests.append(f"{texts[at]} in (False, True)")
        elif isinstance(argument, Parameter) and not argument.type.is_floating():  # launchers remember it by value
            tests.append(f"type({texts[at]}) is int")
    parameters = [(text, each) for text, each in zip(texts, arguments, strict=True) if isinstance(each, Parameter)]
    for position, (text, parameter) in enumerate(parameters):
        is_array = parameter.type.is_ptr()
        values.append(f"v{position}" if is_array else text)
        arrays.append(text if is_array else "None")
        if is_array:
            addresses.append(f"v{position} = {text}.data_ptr()")
            tests.append(f"{text}.get_device() == ordinal")
        if position in sensitive and parameter.divisor > 1:
            tests.append(f"not {values[-1]} & {parameter.divisor - 1}")
    text = _TEXT.format(
        declared=listed(text if at < needed else f"{text}=None" for at, text in enumerate(texts)),
        addresses="; ".join(addresses),
        fits=" and ".join(tests),
        values=listed(values),
        arrays=listed(arrays),
        arguments=listed(texts),
    )
    namespace = {"PackingError": struct.error, **exits}
    exec(compile(text, f"<run of {name}>", "exec"), namespace)
    run: Callable[..., None] = namespace["run"]
    return opaque(run)
