"""The switches of the simulator's checkers."""

import attrs


@attrs.frozen
class Checks:
    """Which faults a launch looks for. Misalignment, deadlock and traps are always reported."""

    poison: bool = True
    """A value that nothing defined reaches a global store, an address or a branch."""
    bounds: bool = True
    """A global or shared access lies outside its allocation. When off, such a store is lost."""
    races: bool = True
    """Two threads touch the same shared memory, one of them writing, with no barrier between."""
    async_ownership: bool = True
    """A source or destination of an asynchronous copy or a wgmma is touched before the wait."""
    proxy_fences: bool = True
    """A wgmma or bulk copy reads ordinary or cp.async writes with no `fence.proxy.async` between."""

    @classmethod
    def none(cls) -> "Checks":
        return cls(poison=False, bounds=False, races=False, async_ownership=False, proxy_fences=False)
