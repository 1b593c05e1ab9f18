"""The autotuner's choices, as the disk cache keeps them.

An entry lists the configurations that have won for one tuning key, oldest first. There is usually one. There are more
where an argument outside the key, such as a head's size, decides which configurations fit.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from minitri import settings
from minitri.driver.device import Device
from minitri.lang.python.source import SourceFunction, fingerprint
from minitri.runtime import store
from minitri.runtime.config import Config


def entry_for(device: Device, function: SourceFunction, key: Any, configs: Sequence[Config]) -> str:
    kernel = store.code_version(), function.cache_key, settings.arch(), sorted(settings.disable())
    return store.key_of(device.properties, kernel, fingerprint((key, [config.all_kwargs() for config in configs])))


def recall_or_measure(
    entry: str, configs: Sequence[Config], unfit: Sequence[Config], measure: Callable[[], Config | None]
) -> Config | None:
    """The first stored winner that is not known to be unfit, or else the one that `measure` finds."""

    @functools.cache
    def measured() -> list[int]:
        best = measure()
        return [] if best is None else [configs.index(best)]

    stored: list[int] = store.decode(store.fetch("tuning", entry, lambda: store.encode(measured())))
    usable = [at for at in stored if configs[at] not in unfit]
    if not usable:
        usable = measured()
        store.write("tuning", entry, store.encode(stored + usable))
    return configs[usable[0]] if usable else None
