"""A module's variables in global and constant memory, and the values that they start with."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from minitri.sim.decoder import integer, literal
from minitri.sim.errors import Fault
from minitri.sim.memory import Memory
from minitri.sim.parser import Variable
from minitri.sim.types import U8, UNSIGNED

# `0xFF00(generic(x)+4)` is the second byte of an address. That is how a packed structure holds a pointer.
_ADDRESS = re.compile(r"(?:(?P<mask>0[xX]\w+)\()?(?:generic\()?(?P<name>[A-Za-z_$][\w$]*)\)?(?:\+(?P<offset>\w+))?\)?")


class Variables:
    """Some variables, and all whose addresses those start with. A function has an allocation too, for its address."""

    def __init__(self, used: Iterable[Variable], declared: Mapping[str, Variable]) -> None:
        self._declared = declared
        self._variables = list(dict.fromkeys(used))
        for variable in self._variables:
            for name in variable.named:
                if name not in declared:
                    raise Fault("syntax", f"{name} is not declared").at(variable.place)
                if declared[name] not in self._variables:
                    self._variables.append(declared[name])

    def load(self, memory: Memory) -> dict[Variable, int]:
        """Gives the address of each."""
        addresses = {variable: memory.allocate(variable.size, variable.name) for variable in self._variables}
        for variable, address in addresses.items():
            values = np.zeros(variable.size // variable.dtype.itemsize, UNSIGNED[variable.dtype.itemsize])
            try:
                if len(variable.initial) > len(values):
                    raise Fault("syntax", f"{variable.name} has room for only {len(values)} values")
                values[: len(variable.initial)] = [self._bits(text, variable, addresses) for text in variable.initial]
            except Fault as fault:
                raise fault.at(variable.place) from None
            memory.initialise(address, values.view(U8))
        return addresses

    def _bits(self, text: str, variable: Variable, addresses: Mapping[Variable, int]) -> int:
        match = _ADDRESS.fullmatch(text)
        if match is None:
            return literal(text, variable.dtype)
        address = addresses[self._declared[match["name"]]] + integer(match["offset"] or "0")
        mask = integer(match["mask"]) if match["mask"] else (1 << 8 * variable.dtype.itemsize) - 1
        return (address & mask) // (mask & -mask or 1)
