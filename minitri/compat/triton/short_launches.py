"""Launching a compiled kernel without its constexprs, as before Triton 3.3.

FlagGems takes every release after 3.6 for such an old one. It calls `compiled[grid](x, n)` for a kernel of
`(x, BLOCK, n)`, where minitri would look for `BLOCK` in the second place. The count of arguments tells the two forms
apart. A launch in the usual form pays nothing: one in the short form fails the warm launch's test of classes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from minitri.runtime.dispatch import Dispatcher
from minitri.runtime.kernel import CompiledKernel


class _Absent:
    """The class of the default of each parameter that the short form does not reach."""


_ABSENT = _Absent()


class _EitherForm(Dispatcher):
    def __init__(self, usual: Dispatcher, passed: list[int]) -> None:
        """`passed` are the positions of the parameters that the short form has."""
        self._passed = passed
        unreached = range(len(passed), passed[-1] + 1)
        parameters = [x.replace(default=_ABSENT) if at in unreached else x for at, x in enumerate(usual.parameters)]
        super().__init__(usual.name, parameters, usual.constants, usual.choose)

    def _enter_by_class(self, grid: Any, options: dict[str, Any], arguments: Sequence[Any]) -> CompiledKernel:
        last = self._passed[-1]
        if arguments[last] is not _ABSENT:
            return super()._enter_by_class(grid, options, arguments)
        if arguments[len(self._passed)] is not _ABSENT:
            raise TypeError(f"{self.name} is missing the argument '{self.parameters[last].name}'")
        usual = [None] * len(arguments)
        for at, argument in zip(self._passed, arguments, strict=False):
            usual[at] = argument
        return self.enter(grid, *usual, **options)


def taking_either_form(make: Callable[[CompiledKernel], Dispatcher], kernel: CompiledKernel) -> Dispatcher:
    """The kernel's dispatcher. The two forms are the same where the constexprs come last."""
    usual = make(kernel)
    passed = [at for at, parameter in enumerate(usual.parameters) if parameter.name not in usual.constants]
    return usual if passed == list(range(len(passed))) else _EitherForm(usual, passed)
