"""Works out a call's grid, and the outputs to clear, for each configuration that an autotuner may choose.

Either may be given as a function of the configuration. The choice is made only when the program runs, but such a
function must be called while JAX traces: by the time of the run, a variable in its closure may hold another value.
"""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import jax

from minitri.driver.device import Grid
from minitri.driver.launcher import three_axes
from minitri.lang.python.snapshots import snapshot
from minitri.runtime.autotuner import Autotuner, Heuristics
from minitri.runtime.jit import JITFunction, innermost
from minitri.runtime.options import NAMES


class Plan(NamedTuple):
    grid: Grid
    zeroed: tuple[int, ...]  # the numbers of outputs


@attrs.frozen
class Plans:
    names: tuple[str, ...]  # the parameters that decide which plan applies; none if there is only one
    by_values: dict[tuple[Any, ...], Plan]

    def plan_for(self, meta: Mapping[str, Any]) -> Plan:
        try:
            return self.by_values[_key(self.names, meta)]
        except KeyError:
            chosen = ", ".join(f"{name}={meta.get(name)!r}" for name in self.names)
            raise ValueError(
                f"the kernel's decorators chose {chosen}, which they did not offer while the call was traced, so its "
                "grid is unknown. Heuristics and pruning must depend only on shapes, types and numbers."
            ) from None


def _key(names: Sequence[str], meta: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(snapshot(meta.get(name)) for name in names)


def _choices(kernel: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Each set of keywords with which a launch may reach the function itself."""
    if isinstance(kernel, JITFunction):
        yield kwargs
    elif isinstance(kernel, Autotuner):
        # Pruning may make configurations of its own, and one that it drops may have been chosen for other arguments.
        pruned = kernel.pruned_for(args, kwargs) if len(kernel.configs) > 1 else []
        for config in (*kernel.configs, *pruned):
            yield from _choices(kernel.fn, args, kwargs | config.all_kwargs())
    else:
        for name, rule in kernel.values.items() if isinstance(kernel, Heuristics) else ():
            kwargs = kwargs | {name: rule(dict(zip(kernel.arg_names, args, strict=False)) | kwargs)}
        yield from _choices(kernel.fn, args, kwargs)


def _plan(grid: Any, zeroed: Any, outputs: int, meta: Mapping[str, Any]) -> Plan:
    sizes = grid(meta) if callable(grid) else grid
    if any(isinstance(each, jax.core.Tracer) for each in jax.tree.leaves(sizes)):
        raise TypeError(
            "the grid must be known while JAX traces, but it depends on an array's values. Work it out from shapes, "
            "or list the argument that it comes from in `static_argnames`."
        )
    cleared = tuple(map(operator.index, zeroed(meta) if callable(zeroed) else zeroed))
    if not all(0 <= number < outputs for number in cleared):
        raise ValueError(f"`zeroed_outputs` is {cleared}, but there are {outputs} outputs, counted from 0")
    return Plan(three_axes((sizes,) if isinstance(sizes, numbers.Integral) else sizes), cleared)


def make_plans(kernel: Any, args: Sequence[Any], kwargs: dict[str, Any], grid: Any, zeroed: Any, outputs: int) -> Plans:
    if not callable(grid) and not callable(zeroed):
        return Plans((), {(): _plan(grid, zeroed, outputs, {})})
    function = innermost(kernel)
    options = NAMES.difference(function.arg_names)  # as in a launch, a grid's function is not told of these
    named = {param.name: param.default for param in function.params if param.has_default}
    named.update(zip(function.arg_names, args, strict=False))
    metas = [
        named | {name: value for name, value in keywords.items() if name not in options}
        for keywords in _choices(kernel, args, kwargs)
    ]
    plans = [_plan(grid, zeroed, outputs, meta) for meta in metas]
    if len(set(plans)) == 1:
        return Plans((), {(): plans[0]})
    first = metas[0]
    names = sorted({name for meta in metas for name in meta if _key([name], meta) != _key([name], first)})
    return Plans(tuple(names), {_key(names, meta): plan for meta, plan in zip(metas, plans, strict=True)})
