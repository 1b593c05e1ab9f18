"""The back-end object from which Inductor learns the names of the options, and a hash for its own caches."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from minitri.runtime import store
from minitri.runtime.options import NAMES
from minitri.runtime.source import GPUTarget

_DEFAULTS = {
    "num_warps": 4,
    "num_stages": 3,
    "num_ctas": 1,
    "warp_size": 32,
    "backend_name": "cuda",
    "supported_fp8_dtypes": ("fp8e4b15", "fp8e4nv", "fp8e5"),  # below sm_89, in software
}
CUDAOptions: Any = dataclasses.make_dataclass(
    "CUDAOptions",
    [(name, Any, _DEFAULTS.get(name)) for name in sorted(NAMES)],
    namespace={"hash": lambda self: store.key_of(self)},
    frozen=True,
)
"""A field for each option of a launch. None leaves it to minitri."""
CUDAOptions.__module__ = __name__  # so that it can be pickled


class Backend:
    binary_ext = "cubin"

    def __init__(self, target: GPUTarget) -> None:
        self.target = target

    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return target.backend == "cuda"

    def hash(self) -> str:
        return store.key_of(store.code_version(), self.target)

    def parse_options(self, options: Mapping[str, Any]) -> Any:
        return CUDAOptions(**{name: options[name] for name in NAMES if options.get(name) is not None})

    @staticmethod
    def parse_attr(description: str) -> list[list[Any]]:
        """The attributes for one of the binder's hints."""
        return [["tt.divisibility", int(description[1:] or 16)]] if description.startswith("D") else []

    # torch calls the rest on its way to `make_ir` in `compat/torch/accesses.py`, which needs nothing of a back end.

    def load_dialects(self, context: object) -> None:
        """minitri has one IR, which is always there."""

    def get_codegen_implementation(self, options: object) -> dict[str, Any]:
        return {}

    def get_module_map(self) -> dict[str, Any]:
        return {}


def make_backend(target: GPUTarget) -> Backend:
    return Backend(target)
