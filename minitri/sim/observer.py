"""A way to watch a launch, for checkers and profilers that know more about a kernel than its PTX says."""

from typing import Literal, NamedTuple

from minitri.sim.errors import Place
from minitri.sim.types import Array

Action = Literal["load", "copy", "store", "atomic"]
"""A copy is the read that a cp.async makes."""


class Request(NamedTuple):
    """One execution of a memory instruction: thread `threads[i]` touches `size` bytes at `addresses[i]`.

    Threads are numbered through the whole grid, block after block, with each block padded to whole warps.
    """

    place: Place
    action: Action
    threads: Array
    addresses: Array
    size: int
    values: Array | None = None
    """For a store or an atomic in global memory, each thread's bytes as one item."""


class Race(NamedTuple):
    """Two accesses to an address of global memory that nothing orders."""

    address: int
    place: Place
    thread: int
    other_place: Place
    other_thread: int


class Observer:
    """Is told of each event before it takes effect. An exception from it ends the launch."""

    def global_access(self, request: Request) -> None:
        """The addresses have not yet been checked."""

    def global_access_passed(self) -> None:
        """That access has been made, and the simulator has found no fault in it."""

    def race(self, race: Race) -> None:
        """The simulator is about to report this."""

    def shared_access(self, request: Request) -> None:
        """An access by the threads themselves, not by a copy or a wgmma. Each block's addresses start at bank 0."""

    def bulk_copy(self, place: Place, action: Action, nbytes: int) -> None:
        """The copy engine loads or stores this much global memory."""

    def matrix_product(self, place: Place, flops: int) -> None:
        """Tensor cores do this many multiplications and additions."""

    def barrier(self, threads: Array) -> None:
        """These threads come to a barrier of their block."""

    def probe(self, place: Place, threads: Array, values: Array) -> None:
        """These threads execute `probe`. `values` has a row for each operand."""

    def retire(self, threads: range) -> None:
        """A batch of blocks has finished."""
