"""A kernel's PTX, decoded once and launched many times."""

from collections.abc import Sequence

from minitri.sim.checks import Checks
from minitri.sim.errors import SimulationError
from minitri.sim.memory import Memory
from minitri.sim.parser import parse


class Kernel:
    def __init__(self, ptx_text: str, name: str | None = None) -> None:
        entries = parse(ptx_text)
        self._entry = entries[name or next(iter(entries))]

    def launch(
        self,
        memory: Memory,
        grid: Sequence[int] = (1, 1, 1),
        threads: int | Sequence[int] = 128,
        shared_bytes: int = 0,
        params: bytes | bytearray | memoryview = b"",
        checks: Checks = Checks(),  # noqa: B008
    ) -> None:
        for statement in self._entry.statements:
            raise SimulationError("unsupported", "unknown instruction", statement.place)
