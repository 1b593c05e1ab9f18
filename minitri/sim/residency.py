"""How many blocks an H100's multiprocessor holds at once."""

from typing import NamedTuple

from minitri.sim.lanes import WARP

MULTIPROCESSORS = 132
_BLOCKS = 32
_THREADS = 2048
_SHARED_BYTES = 228 * 1024
_SYSTEM_SHARED_BYTES = 1024  # for each block
_SHARED_UNIT = 128
_REGISTERS = 65536
_MOST_REGISTERS = 255  # for a thread
_REGISTER_UNIT = 8


class Residency(NamedTuple):
    multiprocessors: int
    each: int
    """The number of blocks on each."""
    limit: str
    """What leaves no room for another."""

    @classmethod
    def of(cls, multiprocessors: int, threads: int, shared_bytes: int, registers: int) -> "Residency":
        """`registers` is for one thread, and is 0 if it is not known."""
        threads = _round_up(threads, WARP)
        shared = _round_up(shared_bytes + _SYSTEM_SHARED_BYTES, _SHARED_UNIT)
        limits = {
            f"a multiprocessor holds at most {_BLOCKS} blocks": _BLOCKS,
            f"a block has {threads} threads": _THREADS // threads,
            f"a block has {shared_bytes} bytes of shared memory": _SHARED_BYTES // shared,
        }
        if registers:
            fitting = _REGISTERS // (threads * _round_up(registers, _REGISTER_UNIT))
            limits[f"a thread may have {registers} registers"] = max(fitting, 1)
        limit = min(limits, key=limits.__getitem__)
        return cls(multiprocessors, limits[limit], limit)

    @property
    def blocks(self) -> int:
        return self.multiprocessors * self.each

    def __str__(self) -> str:
        return f"{self.each} on each of {self.multiprocessors} multiprocessors, because {self.limit}"


def register_bound(directives: dict[str, list[int]], threads: int) -> int:
    """The most registers that an entry's directives let ptxas give a thread, or 0 if they set no bound."""
    bounds = directives.get("maxnreg", [])[:1]
    for blocks in directives.get("minnctapersm", [])[:1]:
        share = _REGISTERS // (max(blocks, 1) * _round_up(threads, WARP))
        bounds.append(min(share - share % _REGISTER_UNIT, _MOST_REGISTERS))
    return min(bounds, default=0)


def _round_up(count: int, unit: int) -> int:
    return count + -count % unit
