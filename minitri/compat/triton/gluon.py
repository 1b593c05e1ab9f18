"""Gluon's modules, as far as importing goes. minitri does not compile Gluon, and says so when its kernels are launched.

vLLM and SGLang import Gluon beside kernels that do not use it. So its modules exist, and whatever they do on the way to
a launch works: decorating, making constants, layouts and descriptors. The types are the language's own. Every other
name is a class that only holds its arguments.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import minitri
from minitri.errors import CompilationError
from minitri.lang.semantics import dtypes
from minitri.lang.semantics.context import active
from minitri.runtime.jit import JITFunction
from minitri.runtime.source import ASTSource

_NOT_COMPILED = "minitri does not compile Gluon"
_PACKAGES = {
    "gluon": "_runtime amd language nvidia",
    "gluon.amd": "cdna5 gfx1250",
    "gluon.nvidia": "blackwell hopper",
    "gluon.language": "_core _layouts _math _semantic _standard amd extra fpsan nvidia",
    "gluon.language.amd": "_layouts cdna3 cdna4 cdna5 gfx1250 hint rdna3 rdna4 warp_pipeline",
    "gluon.language.amd.cdna4": "async_copy",
    "gluon.language.amd.cdna5": "async_copy cluster mbarrier tdm",
    "gluon.language.amd.gfx1250": "async_copy cluster mbarrier tdm",
    "gluon.language.nvidia": "ampere blackwell hopper rubin",
    "gluon.language.nvidia.ampere": "async_copy mbarrier",
    "gluon.language.nvidia.blackwell": "async_copy clc mbarrier tma",
    "gluon.language.nvidia.hopper": "async_copy cluster mbarrier tma",
    "gluon.language.nvidia.rubin": "async_copy clc mbarrier tma",
}
"""Each package's modules."""
_SHARED = "_unwrap_if_constexpr block_type builtin constexpr dtype pointer_type static_range tensor tuple tuple_type"
"""What Gluon takes from `language.core`, besides the types of elements."""
_METHODS = "from_tensor", "get_default_for", "reinterpret", "with_identity_for"
"""Those that the host calls or looks for on Gluon's classes."""


class GluonJITFunction(JITFunction[Any]):
    def is_gluon(self) -> bool:
        return True

    def request(self, arguments: Any, keywords: Mapping[str, Any], capability: int | None) -> NoReturn:
        message = f"`{self.__name__}` is a Gluon kernel, and {_NOT_COMPILED}. Choose the library's Triton kernel."
        raise CompilationError(message, self.locate(self.tree.lineno, 0, None))

    def _bind(self, binding: Any, values: Any, keywords: Mapping[str, Any]) -> NoReturn:
        """Its arguments may be Gluon's descriptors, and an error about them would hide the cause."""
        self.request(values, keywords, None)


def jit(fn: Callable[..., Any] | None = None, **keywords: Any) -> Any:
    return functools.partial(GluonJITFunction, **keywords) if fn is None else GluonJITFunction(fn, **keywords)


class _Name(type):
    """A class, so that it can be a base, an annotation or the second argument of `isinstance`."""

    def __getattr__(cls, name: str) -> _Name:
        if name not in _METHODS:
            raise AttributeError(f"`{cls.__qualname__}` has no `{name}` here, since {_NOT_COMPILED}")
        return _placeholder(cls.__qualname__, name)


class _Placeholder(metaclass=_Name):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        if active.get(None) is not None:
            raise CompilationError(f"`{type(self).__qualname__}` is part of Gluon, and {_NOT_COMPILED}")
        self._arguments = arguments, keywords

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"`{type(self).__qualname__}` has no `{name}` here, since {_NOT_COMPILED}")


@functools.cache
def _placeholder(owner: str, name: str) -> _Name:
    if name.startswith("__"):
        raise AttributeError(f"`{owner}` has no attribute {name!r}")
    return _Name(name, (_Placeholder,), {"__qualname__": f"{owner}.{name}", "__module__": "triton.experimental"})


def modules() -> dict[str, dict[str, Any]]:
    """The members of each module, by its name within `triton.experimental`. A package comes before its modules."""
    names = ["gluon", *(f"{package}.{name}" for package, listed in _PACKAGES.items() for name in listed.split())]
    made: dict[str, dict[str, Any]] = {name: {"__getattr__": functools.partial(_placeholder, name)} for name in names}
    core = importlib.import_module("minitri.language.core")
    shared = {name: getattr(core, name) for name in _SHARED.split()}
    shared |= {name: member for name, member in vars(core).items() if isinstance(member, dtypes.dtype)}
    runtime = {
        "GluonASTSource": ASTSource,
        "GluonJITFunction": GluonJITFunction,
        "constexpr_function": minitri.constexpr_function,
        "jit": jit,
    }
    made["gluon"] |= runtime | {"aggregate": core._aggregate, "must_use_result": minitri.must_use_result}
    made["gluon._runtime"] |= runtime
    made["gluon.language"] |= shared
    made["gluon.language._core"] |= shared
    made["gluon.language.extra"]["libdevice"] = importlib.import_module("minitri.language.extra.libdevice")
    return made
