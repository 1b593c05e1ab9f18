"""Writes the Python function that a warm launch runs.

A launch has about two microseconds to spend beyond the driver's call, so it can afford no loop over the arguments and
no asking what each is. The function is written for one kernel and one class of each argument. For `add(x, n, BLOCK)`,
given a torch tensor and two integers, it comes to this:

    def add(grid, /, x, n, BLOCK, **options):
        if type(x) is not Tensor or type(n) is not int or type(BLOCK) is not int: ...
        device, stream = find_place()
        address = x.data_ptr()
        holds, finish = known[device, x.dtype, x.get_device(), DIVISORS[n & 15], BLOCK, DIVISORS[address & 15]]
        if holds(): finish(*three_axes(grid), stream, address, n, x)

It decides nothing. `known` holds only what `Dispatcher.launch` has done before for the same key. `holds` is the guard
on all else that the kernel was built from (see `lang/python/reads.py`), and `finish.py` writes the rest.
"""

from __future__ import annotations

import inspect
import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from minitri.driver.array import DeviceArray
from minitri.driver.backend import place_written_out, stream_handle
from minitri.driver.extents import SMALL_INTEGER, Kind
from minitri.driver.launcher import three_axes
from minitri.driver.operands import is_torch_tensor
from minitri.lang.python.snapshots import snapshot
from minitri.lang.python.source import SourceFunction
from minitri.lang.semantics import dtypes
from minitri.runtime.finish import Unreachable, listed, write_finish
from minitri.runtime.opaque import opaque
from minitri.runtime.options import library_pairs
from minitri.runtime.specialise import DIVISORS, Binding, integer_type
from minitri.runtime.tensor_descriptor import TensorDescriptor

if TYPE_CHECKING:
    from minitri.runtime.kernel import CompiledKernel

_BODY = """
    if {other_classes}:
        return by_class(grid, options, ({arguments}))
    {place}
    {statements}
    key = device, {key}
    if options:
        keyed = options
        if "stream" in options:
            keyed = options | no_stream
            stream = stream if options["stream"] is None else stream_handle(options["stream"])
        key = key, *keyed, *keyed.values()
    try:
        holds, finish = known[key]
    except KeyError:
        pass
    except TypeError:  # an option that cannot be hashed
        if type(libraries := options.get("extern_libs")) is dict:
            return by_class(grid, options | {{"extern_libs": library_pairs(libraries)}}, ({arguments}))
        key = None
    else:
        if not holds():
            return launch_slowly(grid, options, ({arguments}), memory, key)
        if type(grid) is tuple and len(grid) == 1 and type(x := grid[0]) is int and 0 <= x < 1 << 29:
            y = z = 1
        else:
            x, y, z = three_axes(grid({{{named}}}) if callable(grid) else grid)
        try:
            return finish(x, y, z, stream, {values}{arrays})
        except (PackingError, OverflowError, Unreachable):  # the slow way names the argument, or converts it
            key = None
    return launch_slowly(grid, options, ({arguments}), memory, key)
"""
_SELF_KEYING = int, bool, str, type(None)  # given its class, such a constant is its own key
_REMEMBERED = 4096


@attrs.frozen
class Memory:
    """What one of the written functions knows of earlier launches."""

    leaves: list[Kind | None]  # the kind of each that is an array
    known: dict[Any, tuple[Callable[[], bool], Callable[..., CompiledKernel]]] = attrs.Factory(dict)

    def note(self, key: Any, kernel: CompiledKernel, ran: CompiledKernel, binding: Binding) -> None:
        if len(self.known) >= _REMEMBERED:
            self.known.clear()
        self.known[key] = binding.holds, write_finish(kernel, ran, binding, self.leaves)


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


def structure(value: Any) -> Any:
    """The classes in an argument, through its tuples and descriptors."""
    if isinstance(value, TensorDescriptor):
        manner = value.padding, value.round_f32_to_tf32, value.layout, value.window
        return type(value.base), len(value.shape), len(value.strides), manner, *value.block_shape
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
    addresses: list[str] = attrs.Factory(list)
    leaves: list[Kind | None] = attrs.Factory(list)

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
        if isinstance(sample, TensorDescriptor):
            sizes = [f"int({text}.{field}[{at}])" for field in ("shape", "strides") for at in range(len(sample.shape))]
            return self.argument(f"{text}.base", sample.base) and all(self.argument(size, 0) for size in sizes)
        if kind is DeviceArray or is_torch_tensor(kind) or _wraps_tensor(sample):
            address = "address" if kind is DeviceArray else "data_ptr()"
            device = "get_device()" if is_torch_tensor(kind) else "device"
            self.statements.append(f"{value} = {text}.{address}")
            self.key += [f"{text}.dtype", f"{text}.{device}"]
            self.addresses.append(value)
            self.arrays.append(text)
            self.leaves.append("device array" if kind is DeviceArray else "torch" if is_torch_tensor(kind) else "other")
        elif kind in (int, float, bool):
            self.statements.append(f"{value} = {text}")
            self.leaves.append(None)
        else:
            return False
        if kind is int:
            usual = f"{value} != 1 and -{SMALL_INTEGER} < {value} < {SMALL_INTEGER}"
            self.key.append(f"DIVISORS[{value} & 15] if {usual} else unusual_integer({value})")
        self.values.append(value)
        return True

    def whole_key(self) -> str:
        """Addresses are nearly always multiples of 16, which one test of them all can show."""
        divisors = listed(f"DIVISORS[{address} & 15]" for address in self.addresses)
        return listed([*self.key, f"({' | '.join(self.addresses) or 0}) & 15 and ({divisors})"])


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
        "DIVISORS": DIVISORS, "PackingError": struct.error, "Unreachable": Unreachable,
        "snapshot": snapshot, "no_stream": {"stream": None},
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
    memory = Memory(reading.leaves)
    place, names = place_written_out()
    namespace |= {"memory": memory, "known": memory.known, **names}
    body = _BODY.format(
        other_classes=" or ".join(other_classes) or "False",
        place=place,
        statements="; ".join(reading.statements),
        named=", ".join(f"{parameter.name!r}: {text}" for parameter, text in zip(parameters, texts, strict=True)),
        arguments=listed(texts),
        key=reading.whole_key(),
        values=listed(reading.values),
        arrays=listed(reading.arrays),
    )
    launch: Callable[..., Any] = define(name, parameters, body, namespace)
    return launch
