"""Runs each of an autotuner's configurations, since a GPU may choose any of them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from minitri.driver.backend import simulator
from minitri.driver.backup import backed_up
from minitri.driver.operands import Operand, describe
from minitri.runtime.autotuner import DOES_NOT_FIT, Autotuner, trying
from minitri.runtime.config import Config
from minitri.runtime.opaque import opaque
from minitri.runtime.tensor_descriptor import TensorDescriptor

Undoing = contextlib.AbstractContextManager[None]


class TunedLaunch:
    """One call of `tuner[grid](...)`."""

    def __init__(self, tuner: Autotuner, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._tuner = tuner
        self._args = args
        self._kwargs = kwargs

    def configs(self) -> list[Config]:
        """Those that pruning leaves. There are none for a launch that the tuner is about to refuse."""
        tuner = self._tuner
        if any(self._kwargs.keys() & config.kwargs.keys() for config in tuner.configs):
            return []
        return tuner.pruned_for(self._args, self._kwargs)

    def rehearse(self, config: Config, undoing: Undoing) -> None:
        """Run one configuration between its hooks, as tuning does. `undoing` takes back what the kernel writes."""
        tuner = self._tuner
        keywords = {**self._kwargs, **config.all_kwargs()}
        named = dict(zip(tuner.arg_names, self._args, strict=False)) | keywords
        has_hooks = (
            config.pre_hook or tuner.reset_to_zero or tuner.user_defined_pre_hook or tuner.user_defined_post_hook
        )
        fits = False
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(trying.reset, trying.set(True))
                if has_hooks:  # they write from the host, which the simulator does not see
                    stack.enter_context(backed_up(list(_arrays(tuple(named.values()))), simulator()))
                    if config.pre_hook is not None:
                        config.pre_hook(named)
                    stack.enter_context(tuner.between_hooks(named))
                tuner.fn.run(*self._args, **keywords | {"warmup": True})  # out here a `static_print` is not silenced
                fits = True
                with undoing:
                    tuner.fn.run(*self._args, **keywords)
        except DOES_NOT_FIT:
            if fits:  # a GPU could choose it, so it must not go unchecked in silence
                raise


def _arrays(value: Any) -> Iterator[Operand]:
    if isinstance(value, tuple):
        for item in value:
            yield from _arrays(item)
    elif isinstance(value, TensorDescriptor):
        yield from _arrays(value.base)
    elif not isinstance(value, type):
        operand = describe("an argument", value, simulator(), 0)
        if operand and operand.writable and operand.extent and not operand.misplaced:
            yield operand


@contextlib.contextmanager
def watching_autotuners(around: Callable[[TunedLaunch], contextlib.AbstractContextManager[None]]) -> Iterator[None]:
    """Replaces `Autotuner.run`, which also turns off the short way that a warm launch takes."""
    before = Autotuner.run
    original = getattr(before, "unchecked", before)  # of nested checks, only the innermost is at work

    @opaque
    @functools.wraps(original)
    def run(tuner: Autotuner, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("warmup") or len(tuner.configs) == 1:
            return original(tuner, *args, **kwargs)
        with around(TunedLaunch(tuner, args, kwargs)):
            return original(tuner, *args, **kwargs)

    vars(run)["unchecked"] = original
    Autotuner.run = run  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        Autotuner.run = before  # type: ignore[method-assign]
