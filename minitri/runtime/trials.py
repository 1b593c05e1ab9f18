"""Keeps the autotuner's timed launches from changing the user's arrays.

The compiler says which parameters a kernel reads and writes. All that is written is copied first, and put back at the
end. What is read too is put back before each run, so that every run finds its counters, locks and indices valid.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from minitri.driver import dlpack
from minitri.driver.backend import current_stream
from minitri.driver.backup import backed_up
from minitri.driver.device import Device
from minitri.driver.operands import Operand, describe
from minitri.driver.program import Program
from minitri.ir.types import DTYPES
from minitri.runtime.jit import innermost
from minitri.runtime.specialise import Binding

_ADDRESSES = range(1 << 32, 1 << 57)  # every GPU's allocations lie here, and few other integers do
_LONGEST_TABLE = 1 << 16  # of addresses


@contextlib.contextmanager
def undoing(program: Program, binding: Binding, also: Mapping[str, Any]) -> Iterator[list[Callable[[], None]]]:
    """Undoes the block's launches of a program with these arguments, and any change to the arrays `also`.

    It gives the functions to call between one launch and the next.
    """
    device = binding.device
    read = _arrays_at(program.read, program, binding)
    written = _arrays_at(program.written, program, binding)
    updated = [operand for name, array in also.items() if (operand := describe(name, array, device, binding.stream))]
    updated += _reached_by_address(program, binding, [operand for operand in written if _overlaps(operand, read)])
    changed = [_whole(operand, device) for operand in written + updated if operand.writable and not operand.misplaced]
    with backed_up(changed, device) as copies:
        inputs = [_whole(operand, device) for operand in read + updated]
        yield [copy.restore for copy in copies if any(_overlaps(operand, inputs) for operand in copy.operands)]


def compile_launch(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Program, Binding]:
    """A launch's program, and its arguments as they reach the function itself, through any `heuristics`."""
    function = innermost(kernel)
    calls: dict[int, tuple[tuple[Any, ...], dict[str, Any]]] = {}

    def note(*args: Any, **kwargs: Any) -> None:
        calls[threading.get_ident()] = args, kwargs  # other threads may be launching the function too

    function.pre_run_hooks.append(note)
    try:
        compiled = kernel.run(*args, **{**kwargs, "warmup": True})
    finally:
        function.pre_run_hooks.remove(note)
    final_args, final_kwargs = calls[threading.get_ident()]
    return compiled.program, function.specialise(*final_args, **final_kwargs)[1]


def _arrays_at(positions: Iterable[int], program: Program, binding: Binding) -> list[Operand]:
    """The arrays among these parameters. An integer that is given for a pointer counts as one."""
    arrays = []
    for at in positions:
        value = binding.values[at]
        if isinstance(value, Operand):
            arrays.append(value)
        elif value and program.parameter_types[at].startswith("*"):
            arrays.append(Operand(program.parameter_names[at], DTYPES["u8"], value))
    return arrays


def _whole(operand: Operand, device: Device) -> Operand:
    """An array with all the memory that a kernel may reach from it: a view's base, or else the driver's allocation."""
    if operand.extent is None:
        return attrs.evolve(operand, extent=device.allocation(operand.address))
    base = getattr(operand.owner, "base", None)
    if hasattr(base, "__cuda_array_interface__") and (whole := describe(operand.name, base, device, 0)):
        return whole
    return operand


def _overlaps(operand: Operand, others: Iterable[Operand]) -> bool:
    def span(array: Operand) -> tuple[int, int]:
        return array.extent or (array.address, array.address + 1)

    low, high = span(operand)
    return any(low < end and start < high for start, end in map(span, others))


def _reached_by_address(program: Program, binding: Binding, suspects: Sequence[Operand]) -> list[Operand]:
    """The allocations whose addresses a kernel is given as integers, singly or in a table, as a grouped matmul is.

    A store through such an address could go anywhere, so the compiler counts every array as written, the table
    included. As in a conservative garbage collector, any integer that is a valid address is then taken for one.
    """
    parameters = zip(program.parameter_names, program.parameter_types, binding.values, strict=True)
    numbers = {value: name for name, kind, value in parameters if kind in ("i64", "u64")}
    for table in suspects:
        if table.dtype.name in ("i64", "u64") and not table.misplaced:
            numbers |= dict.fromkeys(_entries(_whole(table, binding.device), table.address, binding.device), table.name)
    found = []
    end = 0
    for number in sorted(numbers):
        if number in _ADDRESSES and number >= end and (extent := binding.device.allocation(number)):
            found.append(Operand(numbers[number], DTYPES["u8"], number, extent))
            end = extent[1]
    return found


def _entries(table: Operand, start: int, device: Device) -> list[int]:
    if table.extent is None or table.extent[1] <= start:
        return []
    count = min((table.extent[1] - start) // 8, _LONGEST_TABLE)
    if table.on_host:
        entries = dlpack.view_of(start, (count,), 8, table.owner)
    else:
        entries = np.empty(count, np.uint64)
        device.synchronize()  # another stream may still be filling the table
        device.download(start, entries.view(np.uint8), current_stream(device))
    return [int(entry) for entry in entries]
