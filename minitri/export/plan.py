"""Works out all that is to be exported: for each target, configuration and alignment, the variants of the kernel."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import attrs

from minitri.errors import CompileTimeAssertionFailure, OutOfResources
from minitri.export.configs import Configuration
from minitri.export.ctext import ExportError
from minitri.export.formulas import Formulas, both
from minitri.export.signature import ONE, Hints, Signature, Slot
from minitri.export.variants import Fallbacks, Variant
from minitri.ir.expressions import Expression
from minitri.lang.semantics.arguments import Argument, Constant
from minitri.runtime.compiler import Request
from minitri.runtime.jit import JITFunction
from minitri.target import Target


@attrs.frozen
class Alignment:
    title: str
    hints: Hints  # only those that the variants rely on
    variant: Variant

    @property
    def parameters(self) -> list[int]:
        """For each parameter of the compiled kernel, its argument in the C function."""
        return [at for at, hint in enumerate(self.hints) if hint != ONE]


@attrs.frozen
class Compiled:
    """One configuration on one target. It has no alignments if it does not fit there."""

    number: int  # from 1
    condition: Expression
    grid: tuple[Expression, ...]
    alignments: tuple[Alignment, ...]

    def variants(self) -> Iterator[Variant]:
        for alignment in self.alignments:
            yield from alignment.variant.family()


@attrs.frozen
class Plan:
    """What the user asks for, once it has been read and checked."""

    function: JITFunction[Any]
    signature: Signature
    slots: tuple[Slot, ...]  # the signature's, and then those that only the formulas use
    alignments: Sequence[Hints]
    configurations: Sequence[Configuration]
    grid: str
    when: str | None
    promised: Collection[str]
    fallbacks: int

    def compile(self, target: Target) -> list[Compiled]:
        # A mistake in any formula is reported before the first kernel is compiled.
        formulas = [self._formulas(config) for config in self.configurations]
        result = []
        failures = []
        for number, (config, (condition, grid)) in enumerate(zip(self.configurations, formulas, strict=True), 1):
            try:
                alignments = tuple(self._alignments(target, config))
            except (OutOfResources, CompileTimeAssertionFailure) as error:
                alignments = ()
                failures.append(f"configuration {number} ({config}) does not fit {target.name}: {error}")
            result.append(Compiled(number, condition, grid, alignments))
        if len(failures) == len(result):
            raise ExportError("\n".join(failures))
        for failure in failures:
            warnings.warn(failure, stacklevel=2)
        return result

    def _formulas(self, config: Configuration) -> tuple[Expression, tuple[Expression, ...]]:
        formulas = Formulas(self.slots, self.signature.constants | config.constants)
        return both(formulas.read(self.when or "1"), formulas.read(config.when or "1")), formulas.grid(self.grid)

    def _request(self, target: Target, config: Configuration, hints: Hints) -> Request:
        given: dict[str, Argument] = {name: Constant(value) for name, value in config.constants.items()}
        given |= self.signature.arguments(hints, self.signature.constants | config.constants)
        arguments = {param.name: given[param.name] for param in self.function.params} | given
        try:
            return self.function.request(arguments, config.options | {"arch": target.name}, None)
        except (TypeError, ValueError) as error:
            raise ExportError(f"in the configuration {config}: {error}") from None

    def _alignments(self, target: Target, config: Configuration) -> Iterator[Alignment]:
        for number, hints in enumerate(self.alignments, 1):
            variant = Fallbacks(self._request(target, config, hints), self.promised).fastest(self.fallbacks)
            alignment = Alignment(f"alignment {number}", hints, variant)
            sensitive = {alignment.parameters[at] for at in variant.kernel.program.sensitive}
            needed = tuple(hint if hint == ONE or at in sensitive else None for at, hint in enumerate(hints))
            yield attrs.evolve(alignment, hints=needed)
            if not any(needed):  # it takes every launch
                return
        nothing = (None,) * len(self.signature.slots)
        last_resort = Fallbacks(self._request(target, config, nothing), self.promised).unguarded()
        yield Alignment("the last resort", nothing, last_resort)
