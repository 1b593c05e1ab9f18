"""Takes `kernel[grid](...)` to a compiled kernel in about two microseconds.

`Dispatcher.launch` is the whole meaning of a launch, and is slow. The rest of this file remembers its outcomes, in
two generated functions. The first has the kernel's own signature, so Python binds the arguments, and it picks the
second by their classes. That one knows how to ask each argument for what matters. For `add(x, n, BLOCK)` given a
torch tensor and two integers it is, in short:

    def launch(grid, options, a0, a1, a2):
        device, stream = find_place()
        v0 = a0.data_ptr()
        key = device, a0.dtype, a0.get_device(), DIVISORS[v0 & 15], DIVISORS[a1 & 15] if ... else ..., a2
        kernel, launcher, pick = known[key]
        launcher(three_axes(grid), stream, pick((v0, a1)), pick((a0, a1)))
"""

from __future__ import annotations

import inspect
import struct
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from minitri import knobs, settings
from minitri.driver.array import DeviceArray
from minitri.driver.backend import current_place, place_finder
from minitri.driver.launcher import picker, three_axes
from minitri.driver.operands import Operand, is_torch_tensor, placed
from minitri.lang import dtypes
from minitri.lang.source import SourceFunction
from minitri.runtime.options import NAMES
from minitri.runtime.specialise import DIVISORS, Binding, constant_key, integer_type, refresh
from minitri.tools.tensor_descriptor import TensorDescriptor

if TYPE_CHECKING:
    from minitri.runtime.kernel import CompiledKernel

Choose = Callable[[Binding, Sequence[Any], Mapping[str, Any]], "CompiledKernel"]
"""Fills in a binding from the arguments, and gives the kernel for it and the options."""

_REMEMBERED = 4096
_SELF_KEYING = (int, bool, str, type(None))  # given its class, such a constant is its own key
_ALSO_OPTION = "option "  # marks a keyword that is a parameter of the kernel and an option too, such as num_stages
_dispatchers: weakref.WeakSet[Dispatcher] = weakref.WeakSet()


def _define(source: str, name: str, namespace: dict[str, Any]) -> Any:
    exec(compile(source, f"<minitri {name}>", "exec"), namespace)
    return namespace[name]


def _structure(value: Any) -> Any:
    """The classes in an argument, through its tuples and descriptors."""
    if isinstance(value, TensorDescriptor):
        return type(value.base), len(value.shape), len(value.strides), *value.block_shape, value.padding
    return (type(value), *map(_structure, value)) if isinstance(value, tuple) else type(value)


def _unusual_integer(value: int) -> Any:
    return "one" if value == 1 else (integer_type(value), DIVISORS[value & 15])


def stream_handle(stream: Any) -> int:
    """The driver's name for a stream of torch, CuPy or cuda-python, or for an integer."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(handle, bool | float | str) or not hasattr(handle, "__int__") or int(handle) < 0:
        raise TypeError(f"`stream` must be a stream or its handle, not {stream!r}")
    return int(handle)


@attrs.define
class _Reading:
    """The text that reads a launch's arguments, built up leaf by leaf in the order in which `Binding` counts them."""

    statements: list[str] = attrs.Factory(list)
    key: list[str] = attrs.Factory(list)
    values: list[str] = attrs.Factory(list)
    arrays: list[str] = attrs.Factory(list)

    def constant(self, text: str, sample: Any) -> bool:
        self.key.append(text if type(sample) in _SELF_KEYING else f"constant_key({text})")
        return True

    def argument(self, text: str, sample: Any) -> bool:
        """Gives whether an argument of this class can be read quickly."""
        kind, value = type(sample), f"v{len(self.values)}"
        if sample is None or isinstance(sample, str | dtypes.dtype | SourceFunction):
            return self.constant(text, sample)
        if isinstance(sample, tuple):
            return all(self.argument(f"{text}[{at}]", item) for at, item in enumerate(sample))
        if kind is TensorDescriptor:
            sizes = [f"int({text}.{field}[{at}])" for field in ("shape", "strides") for at in range(len(sample.shape))]
            return self.argument(f"{text}.base", sample.base) and all(self.argument(size, 0) for size in sizes)
        if kind is DeviceArray or is_torch_tensor(kind):
            self.statements.append(f"{value} = {text}.{'address' if kind is DeviceArray else 'data_ptr()'}")
            device = f"{text}.device" if kind is DeviceArray else f"{text}.get_device()"
            self.key += [f"{text}.dtype", device, f"DIVISORS[{value} & 15]"]
        elif kind in (int, float, bool):
            self.statements.append(f"{value} = {text}")
            usual = f"{value} != 1 and -2147483648 <= {value} <= 2147483647"
            self.key += [f"DIVISORS[{value} & 15] if {usual} else unusual_integer({value})"] if kind is int else []
        else:
            return False
        self.values.append(value)
        self.arrays.append("None" if kind in (int, float, bool) else text)
        return True


_LAUNCH = """
def launch(grid, options, {arguments}):
    if {stale}:
        return start_again(grid, options, ({arguments}))
    device, stream = find_place()
    {statements}
    key = device, {key}
    if options:
        if "stream" in options:
            stream = options["stream"] = stream_handle(stream if options["stream"] is None else options["stream"])
            key += tuple([item for item in options.items() if item[0] != "stream"])
        else:
            key += tuple(options.items())
    try:
        kernel, launcher, pick = known[key]
    except KeyError:
        pass
    except TypeError:  # an option that cannot be hashed
        key = None
    else:
        blocks = three_axes(grid({{{named}}}) if callable(grid) else grid)
        values, arrays = pick(({values})), pick(({arrays}))
        try:
            broken = launcher(blocks, stream, values, arrays)
        except PackingError:  # a number that does not fit its annotation, which the slow way will name
            key = None
        else:
            return kernel.without(broken).launch(device, blocks, stream, values, arrays) if broken else kernel
    return launch_slowly(grid, options, ({arguments}), known, key)
"""


class Dispatcher:
    def __init__(
        self,
        name: str,
        parameters: Sequence[inspect.Parameter],
        constants: Collection[str],
        choose: Choose,
        function: SourceFunction | None = None,
    ) -> None:
        """`function` is watched for edits to its source and its globals."""
        self.names = [parameter.name for parameter in parameters]
        self.constants, self.choose, self.function = constants, choose, function
        self.by_class: dict[Any, Callable[..., CompiledKernel]] = {}
        self.enter: Callable[..., CompiledKernel] = self._entry(name, parameters, launches=True)
        self.bind: Callable[..., tuple[tuple[Any, ...], dict[str, Any]]] = self._entry(name, parameters, launches=False)
        _dispatchers.add(self)

    def forget(self) -> None:
        self.by_class.clear()

    def prepare(self, arguments: Sequence[Any], options: Mapping[str, Any]) -> tuple[CompiledKernel, Binding]:
        """The kernel for these arguments, compiled if need be."""
        if self.function is not None and refresh(self.function):
            self.forget()
        binding = Binding(*current_place())
        if options.get("stream") is not None:
            binding.stream = stream_handle(options["stream"])
        options = {name.removeprefix(_ALSO_OPTION): value for name, value in options.items() if name != "stream"}
        return self.choose(binding, arguments, options), binding

    def launch(
        self, grid: Any, options: Mapping[str, Any], arguments: Sequence[Any], known: Any = None, key: Any = None
    ) -> CompiledKernel:
        """Launch, and where a warm launch could do the same, note under `key` how."""
        extra = {name: value for name, value in options.items() if name not in NAMES and name != "stream"}
        extra = {name: value for name, value in extra.items() if not name.startswith(_ALSO_OPTION)}
        kernel, binding = self.prepare(arguments, options)
        device, stream = binding.device, binding.stream
        blocks = three_axes(grid(dict(zip(self.names, arguments, strict=True)) | extra) if callable(grid) else grid)
        launcher = kernel.load(device)[1]
        metadata = kernel.launch_metadata(blocks, stream, *arguments)
        with placed(binding.values, kernel.program.written, device, stream) as values:
            arrays = [
                attrs.evolve(x, extent=(x.extent[0] + at - x.address, x.extent[1] + at - x.address))
                if isinstance(x, Operand) and x.extent else None
                for x, at in zip(binding.values, values, strict=True)
            ]  # fmt: skip
            _call_hook(knobs.runtime.launch_enter_hook, metadata)
            ran = kernel.launch(device, blocks, stream, tuple(values), arrays)
            _call_hook(knobs.runtime.launch_exit_hook, metadata)
        if key is not None and binding.verbatim and metadata is None and not extra:
            if len(known) >= _REMEMBERED:
                known.clear()
            known[key] = kernel, launcher, picker(binding.positions)
        return ran

    # The generated code

    def _entry(self, name: str, parameters: Sequence[inspect.Parameter], launches: bool) -> Any:
        """A function of a grid and the kernel's parameters. Its own names end in `_`, to keep clear of the kernel's."""
        namespace: dict[str, Any] = {"type_": type, "by_class_": self.by_class.get, "first_": self._first_launch}
        declared, last_kind = [], None
        for at, parameter in enumerate(parameters):
            if parameter.kind is parameter.KEYWORD_ONLY and last_kind not in (parameter.kind, parameter.VAR_POSITIONAL):
                declared.append("*")
            namespace[f"default{at}_"], last_kind = parameter.default, parameter.kind
            default = "" if parameter.default is parameter.empty else f"=default{at}_"
            declared.append("*" * (parameter.kind is parameter.VAR_POSITIONAL) + parameter.name + default)
        arguments, classes = "".join(f"{x}, " for x in self.names), "".join(f"type_({x}), " for x in self.names)
        result = (
            f"by_class_(({classes}), first_)(grid_, options_, {arguments})" if launches else f"({arguments}), options_"
        )
        source = f"def enter(grid_, /, {', '.join([*declared, '**options_'])}):\n    return {result}"
        enter = _define(source, "enter", namespace)
        enter.__name__ = enter.__qualname__ = name  # for Python's own message about a missing argument
        shared = NAMES.intersection(self.names) if self.function else ()
        if not shared:
            return enter
        return lambda grid, /, *arguments, **keywords: enter(
            grid, *arguments, **keywords, **{_ALSO_OPTION + each: keywords[each] for each in shared if each in keywords}
        )

    def _first_launch(self, grid: Any, options: dict[str, Any], *arguments: Any) -> CompiledKernel:
        variable = [x for name, x in zip(self.names, arguments, strict=True) if name not in self.constants]
        structured = any(isinstance(x, tuple | TensorDescriptor) for x in variable)
        launch = self.by_class[tuple(map(type, arguments))] = (
            self._by_structure if structured else self._write(arguments)
        )
        return launch(grid, options, *arguments)

    def _by_structure(self, grid: Any, options: dict[str, Any], *arguments: Any) -> CompiledKernel:
        key = None, *map(_structure, arguments)
        launch = self.by_class.get(key) or self.by_class.setdefault(key, self._write(arguments))
        return launch(grid, options, *arguments)

    def _start_again(self, grid: Any, options: dict[str, Any], arguments: Sequence[Any]) -> CompiledKernel:
        self.forget()
        return self.launch(grid, options, arguments)

    def _write(self, samples: Sequence[Any]) -> Callable[..., CompiledKernel]:
        """The function that launches on arguments of the same classes as these."""
        reading, texts = _Reading(), [f"a{at}" for at in range(len(samples))]
        for name, text, sample in zip(self.names, texts, samples, strict=True):
            if not (reading.constant if name in self.constants else reading.argument)(text, sample):
                return lambda grid, options, *arguments: self.launch(grid, options, arguments)
        namespace = {
            "DIVISORS": DIVISORS, "PackingError": struct.error, "SourceFunction": SourceFunction, "known": {},
            "constant_key": constant_key, "find_place": place_finder(), "launch_slowly": self.launch,
            "start_again": self._start_again, "stream_handle": stream_handle, "three_axes": three_axes,
            "unusual_integer": _unusual_integer,
        }  # fmt: skip
        stale = ["False"]
        if self.function is not None:
            stale = [f"SourceFunction.edits != {SourceFunction.edits}"]
            for at, ((name, _), (value, space)) in enumerate(self.function.used_global_vals.items()):
                namespace |= {f"space{at}": space, f"global{at}": value}
                stale.append(f"space{at}.get({name!r}) is not global{at}")
        lists = {"arguments": texts, "key": reading.key, "values": reading.values, "arrays": reading.arrays}
        source = _LAUNCH.format(
            stale=" or ".join(stale),
            statements="; ".join(reading.statements),
            named=", ".join(f"{name!r}: {text}" for name, text in zip(self.names, texts, strict=True)),
            **{name: "".join(f"{item}, " for item in items) for name, items in lists.items()},
        )
        launch: Callable[..., CompiledKernel] = _define(source, "launch", namespace)
        return launch


def _call_hook(hook: Any, metadata: Any) -> None:
    if knobs.is_set(hook):
        hook(metadata)


def _forget_all() -> None:
    for dispatcher in list(_dispatchers):
        dispatcher.forget()


settings.on_change.append(_forget_all)
