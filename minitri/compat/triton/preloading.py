"""A specialisation as JSON: hooks are given it as `specialization_data`, and `JITFunction.preload` compiles from it.

The fields have Triton's names. Reading the text imports nothing: a function or a class is looked up by its name in the
modules that are already loaded.
"""

from __future__ import annotations

import enum
import functools
import json
import os
import sys
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from minitri.compat.triton import driver
from minitri.ir.kinds import to_literal
from minitri.ir.schedule import Schedule
from minitri.lang.semantics import dtypes
from minitri.lang.semantics.constants import constexpr
from minitri.runtime import ahead_of_time
from minitri.runtime.jit import JITFunction, deferring
from minitri.runtime.kernel import CompiledKernel
from minitri.runtime.source import ASTSource, GPUTarget, Path, type_string

_written: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
"""The functions and classes that this process has named in a text. Those defined in a function have no other way in."""


def full_name(function: Any) -> str:
    return f"{function.__module__}.{function.__qualname__}"


def _name(definition: Any) -> str:
    name = f"{definition.__module__}:{definition.__qualname__}"
    _written[name] = definition
    return name


def _find(name: str) -> Any:
    if name in _written:
        return _written[name]
    module, _, path = name.partition(":")
    try:
        return functools.reduce(getattr, path.split("."), sys.modules[module])
    except (KeyError, AttributeError):
        raise RuntimeError(f"the specialisation names {name}, which is not in a module that was imported") from None


def _encode(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return {"enum": [_name(type(value)), value.name]}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, constexpr):
        return _encode(value.value)
    if isinstance(value, Schedule):
        return _encode(to_literal(value))
    if isinstance(value, Mapping):
        return {"dict": {name: _encode(item) for name, item in value.items()}}
    if isinstance(value, tuple | list):
        items = list(map(_encode, value))
        return {"namedtuple": [_name(type(value)), items]} if hasattr(value, "_fields") else items
    if isinstance(value, dtypes.dtype):
        return {"dtype": type_string(value)}
    if hasattr(value, "__qualname__") and "<lambda>" not in value.__qualname__:
        return {"definition": _name(value)}
    raise TypeError(f"a {type(value).__name__} cannot be written into `specialization_data`")


def _decode(value: Any) -> Any:
    match value:
        case list():
            return tuple(map(_decode, value))
        case {"enum": [name, member]}:
            return _find(name)[member]
        case {"dict": items}:
            return {name: _decode(item) for name, item in items.items()}
        case {"namedtuple": [name, items]}:
            return _find(name)._make(map(_decode, items))
        case {"dtype": name}:
            return dtypes.str_to_ty(name)
        case {"definition": name}:
            return _find(name)
    return value


def serialize_specialization_data(
    name: str, signature: Mapping[str, Any], constants: Mapping[Path, Any], attrs: Mapping[Path, Any],
    options: Mapping[str, Any], key: str, target: GPUTarget,
) -> str:  # fmt: skip
    """Raises `TypeError` for a constant that has no name and is no literal."""
    return json.dumps({
        "name": name,
        "signature": {parameter: _encode(kind) for parameter, kind in signature.items()},
        "constant_keys": list(constants),
        "constant_vals": list(map(_encode, constants.values())),
        "attrs_keys": list(attrs),
        "attrs_vals": list(attrs.values()),
        "options": {option: _encode(value) for option, value in options.items()},
        "key": key,
        "target": vars(target),
    })  # fmt: skip


def preload(function: JITFunction[Any], specialization_data: str) -> CompiledKernel:
    data = json.loads(specialization_data)
    if data["name"] != full_name(function):
        raise RuntimeError(f"Specialization data is for {data['name']}, and not for {full_name(function)}")
    target = driver.active.get_current_target()
    if data["target"] != vars(target):
        raise RuntimeError(f"Specialization data is for {data['target']}, and this device is {target}")
    source = ASTSource(
        function,
        _decode({"dict": data["signature"]}),
        dict(zip(_decode(data["constant_keys"]), _decode(data["constant_vals"]), strict=True)),
        dict(zip(_decode(data["attrs_keys"]), data["attrs_vals"], strict=True)),
    )
    options = _decode({"dict": data["options"]})
    if defer := deferring.get():
        promised: CompiledKernel = defer(function.request(source.arguments(), options, int(target.arch)))
        return promised
    return ahead_of_time.compile(source, target, options)
