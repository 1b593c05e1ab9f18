"""Loads and stores, in every address space."""

from collections.abc import Iterator

import numpy as np

from minitri.sim import hazards
from minitri.sim.decoder import Address, Decoder, Opcode, elements, instruction, split_address, storage
from minitri.sim.errors import Fault
from minitri.sim.instructions.ordering import ORDERINGS, is_strong, semantics_of
from minitri.sim.lanes import Lanes, pack
from minitri.sim.machine import Machine
from minitri.sim.memory import LOCAL_WINDOW, SHARED_WINDOW, check_alignment
from minitri.sim.program import Step
from minitri.sim.races import Manner
from minitri.sim.registers import undefined
from minitri.sim.types import UNITS, Array, DType

SPACES = {
    "global": "global",
    "const": "global",
    "shared": "shared",
    "shared::cta": "shared",
    "shared::cluster": "shared",
    "local": "local",
    "param": "param",
    "param::entry": "param",
    "param::func": "param",
}
_MODIFIERS = " ".join([*SPACES, ORDERINGS, r"v[248] weak volatile mmio nc ca cg cs lu cv wb wt L[12]::\w+"])


def space_of(opcode: Opcode) -> str:
    return SPACES.get(opcode.choice(SPACES, ""), "generic")


def resolve(machine: Machine, lanes: Lanes, space: str, address: Address) -> Iterator[tuple[str, Lanes, Array]]:
    """The spaces that an operand points into, each with its lanes and their addresses in it."""
    addresses = address(machine, lanes)
    if space != "generic":
        yield space, lanes, addresses
        return
    windows = addresses >> 32 << 32
    in_shared = windows == SHARED_WINDOW
    in_local = windows == LOCAL_WINDOW
    for name, rows, base in (
        ("shared", in_shared, SHARED_WINDOW),
        ("local", in_local, LOCAL_WINDOW),
        ("global", ~(in_shared | in_local), 0),
    ):
        if rows.any():
            yield name, machine.lanes(pack(lanes.scatter(rows))), addresses[rows] - base


def to_units(rows: Array) -> Array:
    """From a row for each register to one unit of memory for each lane."""
    return np.ascontiguousarray(rows.T).view(UNITS[len(rows) * rows.itemsize]).ravel()


def to_rows(units: Array, dtype: DType) -> Array:
    return units.view(dtype).reshape(len(units), -1).T


def require_defined_data(machine: Machine, lanes: Lanes, slots: list[int], size: int) -> None:
    shadows = machine.registers.gather_shadows(slots, size, lanes)
    if shadows is not None:
        register, row = np.argwhere(shadows)[0]
        raise undefined(machine.registers.names[slots[register]], "data for global memory", int(lanes.index[row]))


def _local_index(machine: Machine, lanes: Lanes, addresses: Array, size: int) -> Array:
    check_alignment(addresses, size, lanes.index, "local")
    stray = (addresses < 0) | (addresses > machine.launch.local_bytes - size)
    if stray.any():
        reason = f"local access at {addresses[stray][0]} is out of bounds of {machine.launch.local_bytes} bytes"
        raise Fault("bounds", reason, int(lanes.index[stray][0]), "local memory")
    index: Array = (lanes.index * machine.launch.local_bytes + addresses) // size
    return index


def _operands(decoder: Decoder, address: str, data: str) -> tuple[str, list[str], int]:
    """The space, the data registers and the size in bytes of a load or store."""
    opcode = decoder.opcode
    space = space_of(decoder.opcode)
    registers = elements(data)
    if len(registers) != int(opcode.choice(("v2", "v4", "v8"), "v1")[1]):
        raise Fault("syntax", "the number of registers does not match the vector size")
    size = opcode.dtype.itemsize * len(registers)
    if space == "param":
        variable = decoder.variable(split_address(address)[0])
        if variable and variable not in decoder.program.parameters:
            space = "local"  # the arguments of a call are private to the thread
    if space in ("shared", "generic"):
        decoder.accesses_shared(size)
    return space, registers, size


@instruction("ld ldu", _MODIFIERS)
def _load(decoder: Decoder) -> Step:
    data, pointer, *_policy = decoder.expect(2, 3)
    declared_space, names, size = _operands(decoder, pointer, data)
    dtype = decoder.opcode.dtype
    place = decoder.statement.place
    polls = is_strong(decoder.opcode)
    address = decoder.address(pointer)
    slots = [decoder.destination(name, dtype, wider=True) for name in names]
    element = dtype if dtype.kind == "i" else storage(dtype)
    register_type = max((decoder.program.types[slot] for slot in slots), key=lambda kind: kind.itemsize)
    mode = hazards.ATOMIC_LOAD if polls else hazards.LOAD
    decoder.instruction.is_strong = polls
    decoder.program.listens |= polls
    if polls:
        manner = Manner(
            decoder.instruction, "a strong load", "poll", semantics=semantics_of(decoder.opcode, True, False)
        )
    elif "cg" in decoder.opcode:
        manner = Manner(decoder.instruction, "a load", "fresh load", is_cached=False)
    else:
        manner = Manner(decoder.instruction, "a load", "load")

    def rows(units: Array) -> Array:
        result = to_rows(units, element)
        return result if element.itemsize == register_type.itemsize else result.astype(register_type)

    def step(machine: Machine, active: Lanes) -> None:
        machine.polled |= polls
        for space, lanes, addresses in resolve(machine, active, declared_space, address):
            shadows = None
            if space == "shared":
                flat = machine.shared.locate(addresses, size, lanes.index)
                if machine.observer:
                    machine.observer.shared_access(machine.request(place, "load", lanes.index, flat, size))
                machine.shared.record(mode, place, flat, size, lanes.index, lanes.bits)
                units, shadows = machine.shared.load(flat, size)
            elif space == "local":
                index = _local_index(machine, lanes, addresses, size)
                units = machine.local.view(UNITS[size])[index]
                shadows = machine.local_shadow.view(UNITS[size])[index]
            elif space == "param":
                addresses = addresses + machine.launch.params_address
                units = machine.memory.load(addresses, size, lanes.index, machine.checks.bounds)
            else:
                with machine.observed(place, "load", lanes.index, addresses, size):
                    units = machine.memory.load(addresses, size, lanes.index, machine.checks.bounds)
                    if machine.races:
                        machine.races.access(manner, lanes.index, addresses, size)
            machine.registers.scatter(slots, rows(units), lanes, None if shadows is None else rows(shadows))

    base, offset = split_address(pointer)
    variable = decoder.variable(base) if declared_space == "param" else None
    if variable is None or offset % size or not 0 <= offset <= variable.size - size:
        return step
    start = decoder.program.parameters[variable] + offset

    def load_parameter(machine: Machine, lanes: Lanes) -> None:
        values = rows(np.frombuffer(machine.launch.params, UNITS[size], 1, start))
        for slot, value in zip(slots, values, strict=True):
            machine.registers.write(slot, value.repeat(machine.width), lanes)

    return load_parameter


@instruction("st", _MODIFIERS)
def _store(decoder: Decoder) -> Step:
    pointer, data, *_policy = decoder.expect(2, 3)
    declared_space, names, size = _operands(decoder, pointer, data)
    if declared_space == "param" or "const" in decoder.opcode:
        raise Fault("syntax", "a kernel cannot store to its parameters or to constants")
    dtype = decoder.opcode.dtype
    place = decoder.statement.place
    address = decoder.address(pointer)
    slots = [decoder.source(name, dtype, wider=True) for name in names]
    mode = hazards.ATOMIC if is_strong(decoder.opcode) else hazards.STORE
    element = storage(dtype)
    # A store that goes straight to the L2 cache may raise a flag, though it is checked like any other.
    decoder.instruction.is_strong = mode.atomic or "cg" in decoder.opcode or "wt" in decoder.opcode
    semantics = semantics_of(decoder.opcode, False, decoder.instruction.is_strong)
    if mode.atomic:
        manner = Manner(decoder.instruction, "a strong store", "atomic", semantics=semantics)
    else:
        manner = Manner(decoder.instruction, "a store", "store", semantics=semantics)
    if declared_space in ("global", "generic"):
        decoder.instruction.first_store = decoder.instruction

    def to_global(machine: Machine, lanes: Lanes, addresses: Array, units: Array) -> None:
        require_defined_data(machine, lanes, slots, element.itemsize)
        with machine.observed(place, "store", lanes.index, addresses, size, units):
            replaced = machine.memory.store(addresses, units, lanes.index, machine.checks.bounds)
            if machine.races:
                machine.races.access(manner, lanes.index, addresses, size, (replaced, units))

    def step(machine: Machine, active: Lanes) -> None:
        for space, lanes, addresses in resolve(machine, active, declared_space, address):
            units = to_units(machine.registers.gather(slots, element, lanes))
            if space == "global":
                to_global(machine, lanes, addresses, units)
                continue
            rows = machine.registers.gather_shadows(slots, element.itemsize, lanes)
            shadows = None if rows is None else to_units(rows)
            if space == "shared":
                flat = machine.shared.locate(addresses, size, lanes.index)
                if machine.observer:
                    machine.observer.shared_access(machine.request(place, "store", lanes.index, flat, size))
                machine.shared.store(mode, place, flat, units, shadows, lanes.index, lanes.bits)
            else:
                index = _local_index(machine, lanes, addresses, size)
                machine.local.view(units.dtype)[index] = units
                machine.local_shadow.view(units.dtype)[index] = np.zeros_like(units) if shadows is None else shadows

    return step
