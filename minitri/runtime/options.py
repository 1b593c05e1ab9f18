"""The keywords of a launch that are not the kernel's own."""

from __future__ import annotations

import numbers
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from minitri import knobs, settings
from minitri.driver.device import Device
from minitri.errors import OutOfResources
from minitri.external.files import read_library, stamp
from minitri.ir.kinds import from_literal
from minitri.ir.layout import bits_of
from minitri.ir.schedule import Schedule
from minitri.lang.semantics.arguments import PRECISIONS, BuildOptions
from minitri.lang.semantics.constants import unwrap
from minitri.passes.inserted import Insertion, insertions
from minitri.passes.table import check_switches
from minitri.runtime.trust import default_target
from minitri.target import LARGEST_CLUSTER, TARGETS, Feature, Target, own_target, target_for

MOST_WARPS = 32
_FIELDS = {
    "num_warps": "num_warps",
    "num_stages": "num_stages",
    "maxnreg": "maxnreg",
    "enable_fp_fusion": "fp_fusion",
    "launch_cooperative_grid": "cooperative",
    "launch_pdl": "pdl",
    "debug": "debug",
    "sanitize_overflow": "sanitize_overflow",
    "max_num_imprecise_acc": "max_num_imprecise_acc",
    "max_num_imprecise_acc_default": "max_num_imprecise_acc",
    "default_dot_input_precision": "dot_precision",
}
"""Each option that the front end takes, and its name there."""
_RANGES = {"num_warps": 1, "num_stages": 0, "maxnreg": 1, "max_num_imprecise_acc": 0, "least_shared": 0}
"""The least of each count."""
_HINTS: dict[str, Any] = {
    "enable_reflect_ftz": True,
    "ptx_version": None,
    "supported_fp8_dtypes": None,
    "deprecated_fp8_dot_operand_dtypes": None,
    "allowed_dot_input_precisions": None,
    "clc": False,
    "sched4reg": False,
    "fpsan_homomorphic_casts": False,
}
"""Options that change no result, with their defaults. Any other value gets a remark."""
_REFUSED: dict[str, tuple[Callable[[Any], bool], str]] = {
    "ir_override": (bool, "minitri does not read Triton's IR"),
    "warp_size": (lambda given: given != 32, "a warp has 32 threads"),
    "backend_name": (lambda given: given != "cuda", "minitri compiles only for cuda"),
}
_SANITIZERS = {
    "consan": "`minitri check` finds races in shared memory, and faults of barriers and asynchronous copies",
    "gsan": "`minitri check` finds races in global memory",
    "iisan": "`minitri check` finds accesses and TMA boxes that are misaligned",
    "fpsan": "minitri has no mode that replaces floating-point arithmetic",
}
"""Triton's values of `instrumentation_mode`, each with what there is in its place."""
_OTHERS = "arch", "disable", "extern_libs", "instrumentation_mode", "min_shared_mem", "ptx_options", "schedule"
TUNED_SCHEDULE = "tuned_schedule"
"""How the autotuner gives its schedule. Unlike a user's, it yields to a tuning file, or if it does not fit."""
NAMES = frozenset({*_FIELDS, *_HINTS, *_REFUSED, *_OTHERS, "num_ctas", TUNED_SCHEDULE})


@attrs.frozen
class Options:
    build: BuildOptions
    disabled: tuple[str, ...] = ()
    ptxas: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    schedule: Schedule | None = None
    least_shared: int = 0  # bytes that each block takes, so that fewer fit on a multiprocessor
    is_tuned: bool = attrs.field(default=False, kw_only=True)  # the schedule is a tuner's, and need not be kept
    given_up: tuple[str, ...] = attrs.field(default=(), kw_only=True)  # those of `disabled` that a launch broke
    inserted: tuple[Insertion, ...] = attrs.field(factory=insertions, kw_only=True)
    given: Mapping[str, Any] = attrs.field(factory=dict, kw_only=True, eq=False, repr=False)  # as they were written

    def without(self, switch: str) -> Options:
        """Those of the variant for launches that break an assumption."""
        if switch in self.disabled:
            return self
        disabled, given_up = (tuple(sorted({*each, switch})) for each in (self.disabled, self.given_up))
        return attrs.evolve(self, disabled=disabled, given_up=given_up)

    @property
    def original(self) -> Options:
        """Those of the kernel that this is a variant of."""
        return attrs.evolve(self, disabled=tuple(x for x in self.disabled if x not in self.given_up), given_up=())


def find_target(arch: Any) -> Target:
    """The target for "sm_90a", "sm90" or 90, or a device's default."""
    if isinstance(arch, Device):
        return default_target(arch)
    if arch in TARGETS:
        return TARGETS[arch]
    if not (match := re.fullmatch(r"(?:sm_?)?(\d+)(a?)", str(arch))):
        raise ValueError(f"{arch!r} is not a target; choose from {', '.join(TARGETS)}")
    return own_target(int(match[1])) if match[2] else target_for(int(match[1]))


def parse_options(keywords: Mapping[str, Any], default_arch: Any) -> Options:
    """Check the options, and fill in from the settings those that are not given. An unknown one gets a remark."""
    given = {name: unwrap(value) for name, value in keywords.items() if value is not None}
    for name, (is_refused, reason) in _REFUSED.items():
        if name in given and is_refused(given[name]):
            raise ValueError(f"the option {name}={given[name]!r} is not supported: {reason}")
    _refuse_instrumentation(given.get("instrumentation_mode"))
    libraries, libdevice = _libraries(given.get("extern_libs", {}))
    fields = {
        "libraries": libraries,
        "fp_fusion": knobs.language.default_fp_fusion,
        "dot_precision": knobs.language.fp32_default,
        "allow_plain_globals": knobs.compilation.allow_non_constexpr_globals,
    } | {field: _checked(name, field, given[name]) for name, field in _FIELDS.items() if name in given}
    fields["debug"] = fields.get("debug") or settings.debug() or knobs.runtime.debug
    build = BuildOptions(find_target(given.get("arch") or settings.arch() or default_arch).name, **fields)
    if build.num_warps & build.num_warps - 1:
        raise ValueError(f"num_warps must be a power of two, not {build.num_warps}")
    if build.num_warps > MOST_WARPS:
        raise OutOfResources(32 * build.num_warps, 32 * MOST_WARPS, "threads", "Reduce `num_warps`.")
    ptxas = _ptxas_words(given.get("ptx_options") or knobs.nvidia.ptxas_options or "")
    ignored = [name for name in given if name not in NAMES or given[name] != _HINTS.get(name, given[name])]
    # Older GPUs never overlap a kernel with the one before.
    if build.pdl and not TARGETS[build.target].has(Feature.PDL):
        build = attrs.evolve(build, pdl=False)
        ignored = [*ignored, "launch_pdl"]
    num_ctas = given.get("num_ctas", 1)
    if num_ctas not in bits_of(2 * LARGEST_CLUSTER - 1):
        ignored = [*ignored, "num_ctas"]
    elif num_ctas > 1:
        build = attrs.evolve(build, num_ctas=int(num_ctas))
    least_shared = _checked("min_shared_mem", "least_shared", given.get("min_shared_mem", 0))
    if least_shared > (limit := TARGETS[build.target].shared_limit):
        raise OutOfResources(least_shared, limit, "shared memory", "Reduce `min_shared_mem`.")
    return Options(
        build,
        _switches(given.get("disable", ())),
        (*ptxas, *([] if build.fp_fusion else ["--fmad=false"])),
        (
            *(f"{name}={given[name]!r}" for name in sorted(ignored)),
            *([f"libdevice={libdevice!r}"] if libdevice else []),
        ),
        _schedule(given.get("schedule", given.get(TUNED_SCHEDULE))),
        least_shared,
        is_tuned=TUNED_SCHEDULE in given and "schedule" not in given,
        given=given,
    )


def _refuse_instrumentation(given: Any) -> None:
    if given:
        known = [advice for mode, advice in _SANITIZERS.items() if mode in str(given)]
        reason = "; ".join(known) or "`minitri check` finds a kernel's faults and profiles it, on the simulator"
        raise ValueError(f"the option instrumentation_mode={given!r} is not supported: {reason}")


def library_pairs(given: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    """`extern_libs` in a form that can be part of a warm launch's key, and that no change of directory alters."""
    return tuple(
        (name, os.path.abspath(path) if path and isinstance(path, str | os.PathLike) else path)
        for name, path in given.items()
    )


def _libraries(given: Any) -> tuple[tuple[str, ...], str | None]:
    """The paths of the user's libraries, and that of libdevice, which must exist though it is not read."""
    try:
        paths = {name: os.path.abspath(os.fsdecode(path)) for name, path in dict(given).items() if path}
    except (TypeError, ValueError):
        raise TypeError(f"extern_libs must be a dictionary from names to paths, not {given!r}") from None
    libdevice = paths.pop("libdevice", None) or knobs.nvidia.libdevice_path
    if libdevice:
        stamp(libdevice)
    for path in paths.values():
        read_library(path)  # so that a bad one is refused even if the kernel calls nothing
    return tuple(paths.values()), str(libdevice) if libdevice else None


def _checked(name: str, field: str, value: Any) -> Any:
    if field == "dot_precision":
        if str(value).lower() not in PRECISIONS:
            raise ValueError(f"{name} must be one of {', '.join(PRECISIONS)}, not {value!r}")
        return str(value)
    if field not in _RANGES:
        return bool(value)
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < _RANGES[field]:
        raise ValueError(f"{name} must be at least {_RANGES[field]}, not {value}")
    return int(value)


def _schedule(given: Any) -> Schedule | None:
    if isinstance(given, Mapping):
        return from_literal(Schedule, given)
    if given is not None and not isinstance(given, Schedule):
        raise TypeError(f"schedule must be a minitri.Schedule, or a dictionary of its fields, not {given!r}")
    return given


def _ptxas_words(given: Any) -> list[str]:
    if not isinstance(given, str):
        raise TypeError(f"ptx_options must be one string, as on a command line, not {given!r}")
    try:
        return shlex.split(given)
    except ValueError as error:
        raise ValueError(f"ptx_options={given!r} cannot be split into words: {str(error).lower()}") from None


def _switches(given: Any) -> tuple[str, ...]:
    if not isinstance(given, Iterable):
        raise TypeError(f"disable must be the names of passes, not {given!r}")
    names = settings.disable() | set(given.replace(",", " ").split() if isinstance(given, str) else given)
    check_switches(names, [each.name for each in insertions()])
    return tuple(sorted(names))
