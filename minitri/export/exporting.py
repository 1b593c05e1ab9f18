"""Puts an export together: checks what was asked for, compiles it, and joins the parts of the C source."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import attrs

from minitri import settings
from minitri.driver.backend import current_device
from minitri.export.configs import GivenConfig, computed_names, configurations_of
from minitri.export.ctext import ExportError, function_name
from minitri.export.files import refuse_to_replace_others, write_together
from minitri.export.images import Images
from minitri.export.interface import Interface
from minitri.export.plan import Plan
from minitri.export.signature import Signature, Slot, alignments_of, read_signature
from minitri.export.tables import Tables
from minitri.export.variants import OF_ARRAYS
from minitri.lang.semantics import dtypes
from minitri.runtime.config import Config
from minitri.runtime.jit import KernelInterface, innermost
from minitri.runtime.options import find_target
from minitri.target import Target

_AXES = "grid_x", "grid_y", "grid_z"
_PRELUDE = """\
#if CUDA_VERSION < 12000 || !defined(__GNUC__)
#error "This file needs the cuda.h of CUDA 12.0 or later, and GCC or Clang."
#endif

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
"""


@attrs.frozen
class Exported:
    """A kernel as C. The source repeats the header's text, so either file can be renamed or moved."""

    name: str
    header: str
    source: str
    prototype: str
    targets: tuple[str, ...]
    images: int  # the number of distinct pieces of compiled code

    def write(self, path: str | os.PathLike[str] | None = None) -> list[Path]:
        """Writes PATH.h and PATH.c, and gives their paths."""
        paths = output_paths(self.name if path is None else path, self.name)
        return write_together(dict(zip(paths, (self.header, self.source), strict=True)))


def output_paths(path: str | os.PathLike[str], name: str) -> list[Path]:
    """The header and the source. In a folder they are named after the function."""
    text = os.fspath(path)
    stem = Path(text, name) if os.path.isdir(text) or text.endswith(os.sep) or not text else Path(text)
    stem = stem.with_suffix("") if stem.suffix in (".c", ".h") else stem
    paths = [stem.with_name(stem.name + suffix) for suffix in (".h", ".c")]
    refuse_to_replace_others(*paths)
    return paths


def fixed_part(name: str) -> str:
    """One of the C files that are the same in every export."""
    return (resources.files(__package__) / "c" / f"{name}.c").read_text(encoding="utf-8")


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | int | dict | Config) else list(given)


def _targets(given: Sequence[str | int]) -> list[Target]:
    try:
        names = given or [settings.arch() or current_device().properties.capability]
        return list(dict.fromkeys(map(find_target, names)))
    except ValueError as error:
        raise ExportError(str(error)) from None


def _slots(signature: Signature, extra: Sequence[str], parameters: Iterable[str]) -> tuple[Slot, ...]:
    taken = {*parameters, *(slot.name for slot in signature.slots)}
    for name in extra:
        if not name.isidentifier() or name in taken:
            raise ExportError(f"an extra argument needs a name that no other has, and {name!r} is not one")
        taken.add(name)
    return *signature.slots, *(Slot(name, dtypes.int64) for name in extra)


def _free_name(name: str, taken: Sequence[str]) -> str:
    return _free_name(f"{name}_", taken) if name in taken else name


def export(
    kernel: KernelInterface[Any],
    signature: str | Sequence[str],
    *,
    grid: str | None = None,
    configs: GivenConfig | Sequence[GivenConfig] = (),
    targets: str | int | Sequence[str | int] = (),
    name: str | None = None,
    when: str | None = None,
    extra: str | Sequence[str] = (),
    assume: str | Sequence[str] = (),
    fallbacks: int = 1,
    ptx: bool = True,
) -> Exported:
    """Compile a kernel to a C header and source. The arguments are the options of `minitri export`.

    export(add, "*fp32, *fp32, *fp32, i32", grid="cdiv(n, BLOCK)", configs={"BLOCK": 1024}).write("build/add")
    """
    if not isinstance(kernel, KernelInterface):
        raise ExportError(f"only a `jit` function can be exported, not {kernel!r}")
    if not isinstance(grid, str | None) or not isinstance(when, str | None):
        raise ExportError('`grid` and `when` must be formulas as text, such as "cdiv(n, BLOCK)"')
    function = innermost(kernel)
    name = function_name(function.__name__ if name is None else name)
    if unknown := [switch for switch in _listed(assume) if switch not in OF_ARRAYS]:
        raise ExportError(f"only {' and '.join(OF_ARRAYS)} can be assumed, not {unknown[0]!r}")
    if fallbacks < 0:
        raise ExportError(f"the number of fallbacks must be 0 or more, not {fallbacks}")
    chosen = _targets(_listed(targets))
    configurations = configurations_of(kernel, _listed(configs))
    configured = list(configurations[0].constants)
    signatures = [read_signature(function, text, configured) for text in _listed(signature) or [""]]
    for computed in computed_names(kernel):
        if computed not in (*configured, *configurations[0].options, *signatures[0].stated):
            raise ExportError(f"`heuristics` computes `{computed}` in Python, so a configuration must give its value")
    extras = _listed(extra)
    if grid is None:
        axes = [_free_name(axis, [*function.arg_names, *extras]) for axis in _AXES]
        extras += axes
        grid = ", ".join(axes)
    slots = _slots(signatures[0], extras, function.arg_names)
    alignments = alignments_of(signatures)
    plan = Plan(function, signatures[0], slots, alignments, configurations, grid, when, _listed(assume), fallbacks)

    images = Images(ptx)
    tables = Tables(slots, images).write({target: plan.compile(target) for target in chosen})
    interface = Interface(name, plan)
    header = interface.header(chosen)
    parts = [
        *(header, _PRELUDE, fixed_part("intervals"), fixed_part("plan"), images.write(), tables),
        *(*map(fixed_part, ("contexts", "extents", "launch")), interface.definitions()),
    ]
    names = tuple(target.name for target in chosen)
    return Exported(name, header, "\n".join(parts), interface.prototype(), names, len(images))
