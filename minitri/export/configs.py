"""The configurations to export: values for constants and options, as `autotune` has them."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from minitri.export.ctext import ExportError
from minitri.export.signature import constant_of, split_items
from minitri.lang.semantics.constants import unwrap
from minitri.runtime.autotuner import Autotuner, Config, Heuristics
from minitri.runtime.jit import JITFunction, innermost
from minitri.runtime.options import NAMES

WHEN = "when"
GivenConfig = Config | Mapping[str, Any] | str


@attrs.frozen
class Configuration:
    constants: dict[str, Any]
    options: dict[str, Any]
    when: str | None  # the formula that says to which launches it applies

    def __str__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in (self.constants | self.options).items())
        return (values or "the defaults") + (f", when {self.when}" if self.when else "")


def _read(text: str) -> dict[str, Any]:
    """From text such as "BLOCK=128, num_warps=8, when=n <= 4096"."""
    values = {}
    for item in split_items(text):
        name, equals, value = (part.strip() for part in item.partition("="))
        if not equals or not name.isidentifier():
            raise ExportError(f"a configuration is a list of NAME=VALUE, and {item!r} is not one")
        try:
            values[name] = value if name == WHEN else constant_of(value)
        except ValueError:
            raise ExportError(f"`{name}` must be a Python literal or a dtype such as tl.float16, not {value}") from None
    return values


def _values(config: GivenConfig) -> dict[str, Any]:
    if not isinstance(config, Config):
        return _read(config) if isinstance(config, str) else dict(config)
    if config.pre_hook is not None:
        warnings.warn(f"the pre_hook of the configuration {config} is Python, and is not exported", stacklevel=2)
    return config.all_kwargs()


def _sorted_out(function: JITFunction[Any], values: dict[str, Any]) -> Configuration:
    when = values.pop(WHEN, None)
    declared = {param.name for param in function.params}
    takes_any = len(declared) < len(function.arg_names)  # it has a `**META`
    if not takes_any and (unknown := sorted(values.keys() - declared - NAMES)):
        raise ExportError(f"{function.__name__} has no parameter `{unknown[0]}`, and there is no such option")
    if "arch" in values.keys() - declared:
        raise ExportError("a configuration cannot set `arch`, since each is compiled for every target")
    constants = {name: unwrap(value) for name, value in values.items() if name in declared or name not in NAMES}
    # As in a launch, a parameter that is named like one of Triton's options sets that too.
    own = declared & {"arch", "disable", "schedule"}
    return Configuration(constants, {name: x for name, x in values.items() if name in NAMES - own}, when)


def _layers(kernel: Any) -> list[Any]:
    return [] if isinstance(kernel, JITFunction) else [kernel, *_layers(kernel.fn)]


def configurations_of(kernel: Any, given: Sequence[GivenConfig]) -> list[Configuration]:
    """Those that are given, or else those of the kernel's `autotune`. All of them set the same parameters."""
    function = innermost(kernel)
    tuned = [config for layer in _layers(kernel) if isinstance(layer, Autotuner) for config in layer.configs]
    every = [_values(config) for config in given or tuned] or [{}]
    for param in function.params:
        if not any(param.name in values for values in every):
            continue
        for number, values in enumerate(every, 1):
            if param.name not in values and not param.has_default:
                raise ExportError(f"configuration {number} gives no value for `{param.name}`, though another does")
            values.setdefault(param.name, param.default)
    return [_sorted_out(function, values) for values in every]


def computed_names(kernel: Any) -> list[str]:
    """The parameters that `heuristics` computes in Python, and that an export has to be told."""
    return [name for layer in _layers(kernel) if isinstance(layer, Heuristics) for name in layer.values]
