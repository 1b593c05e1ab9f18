"""A kernel's values as the user sees them, in a print or at the debugger's prompt."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from minitri.analysis.aliasing import Origins
from minitri.ir import Value
from minitri.lang.semantics import dtypes
from minitri.lang.semantics.arithmetic import OPERATORS
from minitri.lang.semantics.constants import like, unwrap
from minitri.lang.semantics.context import call_at_prompt, foreign_builtin
from minitri.lang.semantics.tensor import Struct, map_tensors, tensor
from minitri.sim.types import Array, bits_of

if TYPE_CHECKING:
    from minitri.debug.program import Program


def _evaluated(function: Any, *arguments: Any, **keywords: Any) -> Any:
    refusal = RuntimeError("a block of one kernel cannot be used while another is being compiled")
    return call_at_prompt(function, arguments, keywords, refusal)


def _listed(values: Array, form: Callable[[Any], str], prefix: str = "") -> str:
    """An array laid out as NumPy does it, with each element as `form` gives it."""
    words: list[str] = []

    def note(element: Any) -> str:
        words.append(form(element))
        return words[-1]

    np.array2string(values, formatter={"all": note})  # to learn the width from only the elements that are shown
    width = max(map(len, words), default=0)
    return prefix + np.array2string(values, formatter={"all": lambda each: form(each).rjust(width)}, prefix=prefix)


class Block:
    """The value of a tensor. Its operators and methods are the language's; NumPy takes it as an array."""

    __slots__ = ("_data", "_origins", "_program", "dtype")

    def __init__(self, data: Array, dtype: dtypes.dtype, program: Program, origins: Origins = None) -> None:
        self._data = data
        self.dtype = dtype
        self._program = program
        self._origins = origins

    @property
    def shape(self) -> tuple[int, ...]:
        return self._data.shape

    @property
    def numel(self) -> int:
        return self._data.size

    def numpy(self) -> Array:
        """A copy of the elements. Those of a pointer are addresses."""
        return (self.to(dtypes.float16) if self.dtype == dtypes.float8e4b15 else self)._data.copy()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self.numpy() if dtype is None else self.numpy().astype(dtype)

    def _numbers(self) -> Array:
        """The elements, in a type that NumPy prints well."""
        values = self.numpy()
        return values.astype(np.float32) if self.dtype == dtypes.bfloat16 or self.dtype.is_fp8() else values

    def tolist(self) -> Any:
        return self._numbers().tolist()

    def item(self) -> Any:
        return self._numbers().item()

    def __bool__(self) -> bool:
        return bool(self._numbers())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        return operator.index(self.item())

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Block]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Block:
        """Any index that NumPy takes, a mask included."""
        items = index if isinstance(index, tuple) else (index,)
        data = self._data[tuple(each._data if isinstance(each, Block) else each for each in items)]
        return Block(np.asarray(data), self.dtype, self._program, self._origins)

    def __getattr__(self, name: str) -> Any:
        member = None if name.startswith("_") else vars(tensor).get(name)
        if isinstance(member, property):
            found = _evaluated(foreign_builtin(lambda x: getattr(x, name)), self)
            return functools.partial(_evaluated, found.__func__, self) if hasattr(found, "__func__") else found
        if callable(member):
            return functools.partial(_evaluated, member, self)
        raise AttributeError(f"a tensor has no attribute {name!r}. `.numpy()` gives it as an array.")

    # Text

    def __str__(self) -> str:
        if self.dtype.is_ptr():
            return self._as_pointers()
        if self.dtype.is_bool() and self.shape:
            return _listed(self._data, lambda flag: "T" if flag else ".")
        return str(self._numbers())

    def __repr__(self) -> str:
        title = f"{self.dtype}{list(self.shape) if self.shape else ''}"
        if self.dtype.is_bool() and self.shape:
            title += f", {np.count_nonzero(self._data)} true"
        text = str(self)
        return f"{title}:\n{text}" if "\n" in text else f"{title}: {text}"

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        if not self.shape:
            return format(self.item(), spec)
        return _listed(self._numbers(), lambda number: format(number.item(), spec))

    def _as_pointers(self) -> str:
        """Elements from an argument, with a `!` after those that are outside its array."""
        addresses = self._data
        size = self.dtype.element_ty.element.bytes
        argument = None
        if addresses.size:
            argument = self._program.launch.memory.nearest(int(addresses.flat[0]), self._origins)
        is_alone = argument and ((self._origins and len(self._origins) == 1) or argument.holds(addresses, size).all())
        if not argument or not is_alone or ((addresses - argument.address) % size).any():
            return _listed(addresses, functools.partial(self._as_pointer, size))

        def distance(address: Any) -> str:
            return f"{(address - argument.address) // size}{'' if argument.holds(address, size) else '!'}"

        return _listed(addresses, distance, f"{argument.name} + ")

    def _as_pointer(self, size: int, address: Any) -> str:
        argument = self._program.launch.memory.nearest(int(address), self._origins)
        if argument is None or (address - argument.address) % size:
            return hex(int(address) % 2**64)
        return f"{argument.name}{(address - argument.address) // size:+}{'' if argument.holds(address, size) else '!'}"

    def _in_hex(self) -> str:
        digits = 2 * self._data.itemsize
        return _listed(bits_of(self._data), lambda bits: f"0x{int(bits):0{digits}x}")


def _operator(name: str, is_reflected: bool) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        ordered = operands[::-1] if is_reflected else operands
        if any(isinstance(each, np.ndarray) for each in operands):
            return getattr(operator, f"__{name}__")(*map(np.asarray, ordered))
        if not all(isinstance(each, Block | int | float | np.generic) for each in operands):
            return NotImplemented
        return _evaluated(getattr(tensor, f"__{name}__"), *ordered)

    return apply


for _name in (*OPERATORS, "neg", "invert", "pos"):
    setattr(Block, f"__{_name}__", _operator(_name, is_reflected=False))
    if _name in OPERATORS:
        setattr(Block, f"__r{_name}__", _operator(_name, is_reflected=True))
setattr(Block, "__abs__", lambda block: block.abs())  # noqa: B010


class Record:
    """A block pointer, a descriptor or an aggregate, which shows its fields."""

    def __init__(self, struct: Struct) -> None:
        self._struct = struct

    def __dir__(self) -> list[str]:
        kind = type(self._struct)
        fields = attrs.fields_dict(kind) if attrs.has(kind) else getattr(kind, "_annotations", ())
        return [name for name in fields if not name.startswith("_")]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = getattr(self._struct, name)
        if hasattr(member, "__func__"):
            return functools.partial(_evaluated, member.__func__, self)
        return _as_records(unwrap(member))

    def __repr__(self) -> str:
        fields = (f"{name}={plain_text(getattr(self, name))}" for name in self.__dir__())
        return f"{type(self._struct).__name__}({', '.join(fields)})"


def _as_records(value: Any) -> Any:
    if isinstance(value, tuple):
        return like(value, map(_as_records, value))
    return Record(value) if isinstance(value, Struct) else value


def plain_text(value: Any, as_hex: bool = False) -> str:
    """As `str`, but the blocks in a tuple show without their types too."""
    if type(value) is tuple and any(isinstance(each, Block | tuple) for each in value):
        return f"({', '.join(plain_text(each, as_hex) for each in value)}{',' * (len(value) == 1)})"
    return value._in_hex() if as_hex and isinstance(value, Block) else str(value)


def with_blocks(value: Any, handles: Sequence[Value], program: Program) -> Any:
    """A value of the front end, with a block for each of its tensors. `handles` are those tensors in the IR."""
    remaining = iter(handles)

    def block(x: tensor) -> Any:
        handle = next(remaining)
        origins = program.origins(handle) if x.dtype.is_ptr() else None
        return Block(program.values[handle], x.dtype, program, origins)

    return _as_records(map_tensors(block, value))


def map_blocks(function: Callable[[Block], Any], value: Any) -> Any:
    """The way back: a value for the front end, with whatever a function gives for each block."""
    if isinstance(value, Block):
        return function(value)
    if isinstance(value, tuple | list):
        return like(value, [map_blocks(function, item) for item in value])
    struct = value._struct if isinstance(value, Record) else value
    return struct.with_parts(map_blocks(function, struct.parts)) if isinstance(struct, Struct) else value
