"""The back-end object from which Inductor learns the names of the options, and a hash for its own caches."""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace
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


class Backend:
    binary_ext = "cubin"

    def __init__(self, target: GPUTarget) -> None:
        self.target = target

    def hash(self) -> str:
        return store.key_of(store.code_version(), self.target)

    def parse_options(self, options: Mapping[str, Any]) -> SimpleNamespace:
        return SimpleNamespace(**{name: options.get(name, _DEFAULTS.get(name)) for name in sorted(NAMES)})

    # torch calls the rest on its way to `make_ir` in `compat/torch/accesses.py`, which needs nothing of a back end.

    @staticmethod
    def parse_attr(description: str) -> list[list[Any]]:
        return [["tt.divisibility", 16]] if "D" in description else []

    def load_dialects(self, context: object) -> None:
        """minitri has one IR, which is always there."""

    def get_codegen_implementation(self, options: object) -> dict[str, Any]:
        return {}

    def get_module_map(self) -> dict[str, Any]:
        return {}


def make_backend(target: GPUTarget) -> Backend:
    return Backend(target)
