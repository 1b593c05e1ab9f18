"""`atom` and `red`. Threads that meet at an address take their turns in order of lane, or as the seed has it."""

from collections.abc import Iterator

import numpy as np

from minitri.sim import hazards
from minitri.sim.decoder import Decoder, elements, instruction
from minitri.sim.errors import Fault
from minitri.sim.instructions.access import (
    SPACES,
    require_defined_data,
    resolve,
    space_of,
    to_rows,
    to_units,
)
from minitri.sim.instructions.elementwise import Function
from minitri.sim.instructions.floating import extremum, flush
from minitri.sim.instructions.ordering import ORDERINGS, semantics_of
from minitri.sim.lanes import Lanes
from minitri.sim.machine import Machine
from minitri.sim.program import Step
from minitri.sim.races import Manner
from minitri.sim.types import F32, FLOATS, PAIRS, UNITS, Array, DType, spread

UPDATES: dict[str, Function] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
}


def updater(name: str, dtype: DType, space: str) -> Function:
    if name in ("min", "max") and dtype in FLOATS.values():
        return extremum(name)
    if name == "add" and dtype == F32 and space == "global":
        return lambda old, value: flush(flush(old) + flush(value))
    return UPDATES[name]


def _turns(index: Array) -> Iterator[Array]:
    """Split the rows into as few sets as possible in which no index comes twice."""
    order = np.argsort(index, kind="stable")
    ranked = index[order]
    turn = np.arange(len(index)) - ranked.searchsorted(ranked)
    ends = np.bincount(turn).cumsum().tolist()
    order = order[np.argsort(turn, kind="stable")]
    return (order[start:end] for start, end in zip([0, *ends], ends, strict=False))


def update(units: Array, index: Array, function: Function, dtype: DType, operands: list[Array]) -> Array:
    """Apply the function to memory, and give what each row found there."""
    found = np.empty(len(index), units.dtype)
    for rows in _turns(index):
        found[rows] = old = units[index[rows]]
        units[index[rows]] = function(old.view(dtype), *(operand[rows].view(dtype) for operand in operands)).view(
            units.dtype
        )
    return found


@instruction("atom red", " ".join([*SPACES, ORDERINGS, *UPDATES, "v[248] noftz L2::cache_hint"]))
def _atomic(decoder: Decoder) -> Step:
    opcode = decoder.opcode
    place = decoder.statement.place
    returns = decoder.opcode.name == "atom"
    name = opcode.choice(UPDATES)
    dtype = opcode.dtype
    declared_space = space_of(opcode)
    arity = 2 if name == "cas" else 1
    pointer, *values = decoder.expect(returns + 1 + arity + ("L2::cache_hint" in opcode))[returns:]
    address = decoder.address(pointer)
    sources = [[decoder.source(text, dtype) for text in elements(value)] for value in values[:arity]]
    results = [decoder.destination(text, dtype) for text in elements(decoder.operands[0])] if returns else []
    element = PAIRS.get(opcode.types[-1], dtype)
    size = dtype.itemsize * len(sources[0])
    if declared_space != "global":
        decoder.accesses_shared(size)
    decoder.instruction.is_strong = True
    decoder.program.listens |= returns
    manner = Manner(decoder.instruction, "an atomic", "atomic", semantics=semantics_of(opcode, returns, True))

    def in_global(machine: Machine, lanes: Lanes, addresses: Array, operands: list[Array]) -> tuple[Array, None]:
        for slots in sources:
            require_defined_data(machine, lanes, slots, dtype.itemsize)
        memory = machine.memory
        function = updater(name, element, "global")
        order = machine.pace.order(lanes.index) if machine.pace else np.arange(len(addresses))
        threads = lanes.index[order]
        found, before, after = np.zeros((3, len(addresses)), UNITS[size])
        with machine.observed(place, "atomic", lanes.index, addresses, size, operands[-1]):
            for units, index, part in memory.locate(addresses[order], size, threads, machine.checks.bounds, True):
                rows = order[part]
                before[part] = units[index]
                found[rows] = update(units, index, function, element, [operand[rows] for operand in operands])
                after[part] = units[index]
            memory.version += before.tobytes() != after.tobytes()
            if machine.races:
                machine.races.access(manner, threads, addresses[order], size, (before, after))
        return found, None

    def in_shared(
        machine: Machine, lanes: Lanes, addresses: Array, operands: list[Array]
    ) -> tuple[Array, Array | None]:
        shared = machine.shared
        flat = shared.locate(addresses, size, lanes.index)
        if machine.observer:
            machine.observer.shared_access(machine.request(place, "atomic", lanes.index, flat, size))
        places, index = np.unique(flat, return_inverse=True)
        units, before = shared.load(places, size)
        found = update(units, index, updater(name, element, "shared"), element, operands)
        spoilt = np.zeros(len(places), bool) if before is None or name == "exch" else before != 0
        for slots in sources:
            if (shadows := machine.registers.gather_shadows(slots, dtype.itemsize, lanes)) is not None:
                spoilt[index[shadows.any(axis=0)]] = True
        after = spread(spoilt, dtype)[index] if spoilt.any() else None
        shared.store(hazards.ATOMIC, place, flat, units[index], after, lanes.index, lanes.bits)
        return found, after if before is None else before[index]

    def step(machine: Machine, active: Lanes) -> None:
        machine.polled |= returns
        for space, lanes, addresses in resolve(machine, active, declared_space, address):
            if space not in ("global", "shared"):
                raise Fault("bounds", f"an atomic cannot address {space} memory", int(lanes.index[0]))
            operands = [to_units(machine.registers.gather(slots, dtype, lanes)) for slots in sources]
            found, shadows = (in_global if space == "global" else in_shared)(machine, lanes, addresses, operands)
            if returns:
                machine.registers.scatter(
                    results, to_rows(found, dtype), lanes, None if shadows is None else shadows[None]
                )

    return step
