"""Writes the Python function that a warm launch runs.

A launch has about two microseconds to spend beyond the driver's call, so it can afford no loop over the arguments and
no asking what each is. The function is written for one kernel and one class of each argument. For `add(x, n, BLOCK)`,
given a torch tensor and two integers, it comes to this:

    def add(grid, /, x, n, BLOCK, **options):
        if type(x) is not Tensor or type(n) is not int or type(BLOCK) is not int: ...
        device, stream = find_place()
        address = x.data_ptr()
        kernel, start, holds = known[device, x.dtype, x.get_device(), DIVISORS[address & 15], DIVISORS[n & 15], BLOCK]
        if holds(): start(three_axes(grid), stream, (address, n))

It decides nothing. `known` holds only what `Dispatcher.launch` has done before for the same key, and
`holds` is the guard on all else that the kernel was built from (see `lang/python/reads.py`).
"""

from __future__ import annotations

import inspect
import struct
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import attrs

from minitri.driver.array import DeviceArray
from minitri.driver.backend import place_finder, stream_handle
from minitri.driver.device import Device, Grid
from minitri.driver.launcher import Launcher, three_axes
from minitri.driver.operands import describe, is_torch_tensor
from minitri.lang.python.snapshots import snapshot
from minitri.lang.python.source import SourceFunction
from minitri.lang.semantics import dtypes
from minitri.runtime.opaque import opaque
from minitri.runtime.options import library_pairs
from minitri.runtime.specialise import DIVISORS, integer_type
from minitri.runtime.tensor_descriptor import TensorDescriptor

_BODY = """
    if {other_classes}:
        return by_class(grid, options, ({arguments}))
    device, stream = find_place()
    {statements}
    key = device, {key}
    if options:
        keyed = options
        if "stream" in options:
            keyed = options | no_stream
            stream = stream if options["stream"] is None else stream_handle(options["stream"])
        key = key, *keyed, *keyed.values()
    try:
        kernel, launcher, pick, holds, in_place = known[key]
    except KeyError:
        pass
    except TypeError:  # an option that cannot be hashed
        if type(libraries := options.get("extern_libs")) is dict:
            return by_class(grid, options | {{"extern_libs": library_pairs(libraries)}}, ({arguments}))
        key = None
    else:
        if not holds():
            return launch_slowly(grid, options, ({arguments}), known, key)
        if type(grid) is tuple and len(grid) == 1 and type(count := grid[0]) is int and 0 <= count < 1 << 29:
            blocks = count, 1, 1
        else:
            blocks = three_axes(grid({{{named}}}) if callable(grid) else grid)
        values = pick(({values}))
        if in_place and in_place.firsts(values) == in_place.repeats(values):
            kernel = in_place.kernel
            launcher = in_place.launcher
        try:
            broken = launcher(blocks, stream, values, arrays := pick(({arrays})))
            return kernel.without(broken).launch(device, blocks, stream, values, arrays) if broken else kernel
        except (PackingError, Unreachable):  # the slow way names the argument
            key = None
    return launch_slowly(grid, options, ({arguments}), known, key)
"""
_SELF_KEYING = int, bool, str, type(None)  # given its class, such a constant is its own key
_SMALL = 2**30 - 1  # Python compares integers up to this in one step


class Unreachable(Exception):
    """A tensor on the CPU is not pinned, as the one before it was."""


def checking_pinned(launcher: Launcher, device: Device, positions: Sequence[int]) -> Launcher:
    """Nothing in a launch's key tells a pinned tensor from an ordinary one, so the driver is asked each time."""

    def launch(grid: Grid, stream: int, values: Sequence[Any], arrays: Sequence[Any]) -> str | None:
        for position in positions:
            operand = describe("", arrays[position], device, stream)
            if operand is None or operand.misplaced or operand.address != values[position]:
                raise Unreachable
        return launcher(grid, stream, values, arrays)

    return launch


def define(name: str, parameters: Sequence[inspect.Parameter], body: str, namespace: dict[str, Any]) -> Any:
    """A function of a grid, the kernel's parameters and options. The body calls the parameters a0, a1 and so on."""
    real = {f"a{at}": parameter.name for at, parameter in enumerate(parameters)}
    exec(compile(f"def launch(grid, /, {listed(real)}**options):{body}", f"<launch of {name}>", "exec"), namespace)
    function = namespace["launch"]
    # The parameters get their real names only now, so that none can clash with a name in the body.
    code = function.__code__
    function.__code__ = code.replace(co_varnames=tuple(real.get(local, local) for local in code.co_varnames))
    function.__name__ = function.__qualname__ = name  # for Python's own message about a missing argument
    function.__defaults__ = tuple(each.default for each in parameters if each.default is not each.empty)
    return opaque(function)


def listed(texts: Iterable[str]) -> str:
    """The inside of a tuple."""
    return "".join(f"{text}, " for text in texts)


def structure(value: Any) -> Any:
    """The classes in an argument, through its tuples and descriptors."""
    if type(value) is TensorDescriptor:
        rounds = value.round_f32_to_tf32
        return type(value.base), len(value.shape), len(value.strides), value.padding, rounds, *value.block_shape
    return (type(value), *map(structure, value)) if isinstance(value, tuple) else type(value)


def _wraps_tensor(value: Any) -> bool:
    """Whether it is a library's stand-in for a tensor. An array that follows a protocol has stream rules to keep."""
    has_rules = hasattr(value, "__cuda_array_interface__") or hasattr(value, "__dlpack__")
    return not has_rules and all(hasattr(value, name) for name in ("data_ptr", "dtype", "device"))


def _unusual_integer(value: int) -> Any:
    return "one" if value == 1 else (integer_type(value), DIVISORS[value & 15])


@attrs.define
class _Reading:
    """The text that reads a launch's arguments, built up leaf by leaf in the order in which `Binding` counts them."""

    statements: list[str] = attrs.Factory(list)
    key: list[str] = attrs.Factory(list)
    values: list[str] = attrs.Factory(list)
    arrays: list[str] = attrs.Factory(list)

    def constant(self, text: str, sample: Any) -> bool:
        is_own_key = type(sample) in _SELF_KEYING or isinstance(sample, SourceFunction)
        self.key.append(text if is_own_key else f"snapshot({text})")
        return True

    def argument(self, text: str, sample: Any) -> bool:
        """Gives whether an argument of this class can be read quickly."""
        kind = type(sample)
        value = f"v{len(self.values)}"
        if sample is None or isinstance(sample, str | dtypes.dtype | SourceFunction):
            return self.constant(text, sample)
        if isinstance(sample, tuple):
            return all(self.argument(f"{text}[{at}]", item) for at, item in enumerate(sample))
        if kind is TensorDescriptor:
            sizes = [f"int({text}.{field}[{at}])" for field in ("shape", "strides") for at in range(len(sample.shape))]
            return self.argument(f"{text}.base", sample.base) and all(self.argument(size, 0) for size in sizes)
        is_number = kind in (int, float, bool)
        if kind is DeviceArray or is_torch_tensor(kind) or _wraps_tensor(sample):
            address = "address" if kind is DeviceArray else "data_ptr()"
            device = "get_device()" if is_torch_tensor(kind) else "device"
            self.statements.append(f"{value} = {text}.{address}")
            self.key += [f"{text}.dtype", f"{text}.{device}", f"DIVISORS[{value} & 15]"]
        elif is_number:
            self.statements.append(f"{value} = {text}")
        else:
            return False
        if kind is int:
            usual = f"{value} != 1 and -{_SMALL} < {value} < {_SMALL}"
            self.key.append(f"DIVISORS[{value} & 15] if {usual} else unusual_integer({value})")
        self.values.append(value)
        self.arrays.append("None" if is_number else text)
        return True


def write_launch(
    name: str,
    parameters: Sequence[inspect.Parameter],
    constants: Collection[str],
    samples: Sequence[Any],
    exits: Mapping[str, Callable[..., Any]],
) -> Callable[..., Any] | None:
    """The function for arguments of the same classes as the samples, or None if they cannot be read quickly.

    `exits` are the two ways out that the body names: `by_class` and `launch_slowly`.
    """
    namespace = {
        "DIVISORS": DIVISORS, "PackingError": struct.error, "Unreachable": Unreachable, "known": {},
        "snapshot": snapshot, "find_place": place_finder(), "no_stream": {"stream": None},
        "stream_handle": stream_handle, "structure": structure, "three_axes": three_axes,
        "unusual_integer": _unusual_integer, "library_pairs": library_pairs, **exits,
    }  # fmt: skip
    reading = _Reading()
    texts = [f"a{at}" for at in range(len(samples))]
    other_classes = []
    for parameter, text, sample in zip(parameters, texts, samples, strict=True):
        if not (reading.constant if parameter.name in constants else reading.argument)(text, sample):
            return None
        expected = namespace[f"{text}_class"] = structure(sample)
        differs = f"type({text}) is not" if expected is type(sample) else f"structure({text}) !="
        other_classes.append(f"{differs} {text}_class")
    body = _BODY.format(
        other_classes=" or ".join(other_classes) or "False",
        statements="; ".join(reading.statements),
        named=", ".join(f"{parameter.name!r}: {text}" for parameter, text in zip(parameters, texts, strict=True)),
        arguments=listed(texts),
        key=listed(reading.key),
        values=listed(reading.values),
        arrays=listed(reading.arrays),
    )
    launch: Callable[..., Any] = define(name, parameters, body, namespace)
    return launch
