"""Kernels that start from a file: IR at any stage, or PTX. So a stage can be saved, edited by hand and run."""

from __future__ import annotations

import functools
import hashlib
import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

import attrs

from minitri import ir
from minitri.driver.dtypes import TRITON_NAMES
from minitri.driver.program import Program
from minitri.errors import IRError, TritonError
from minitri.ir.launch import GUESSES, INT32_OFFSETS, split_switch
from minitri.ir.parser import parse_header
from minitri.ir.printer import FORMAT, VERSION
from minitri.ir.types import Element, Pointer
from minitri.ir.upgrade import upgrade_ptx
from minitri.lang.python.source import SourceFunction
from minitri.lang.semantics import dtypes
from minitri.lang.semantics.arguments import OPTIONS_OF_THE_IR, Argument, Parameter
from minitri.passes import Pass
from minitri.passes.table import passes_left
from minitri.runtime.compiler import Request
from minitri.runtime.kernel import CompiledKernel, find_kernel
from minitri.runtime.lowering import Lowered
from minitri.runtime.options import parse_options

_LAUNCH_COMMENT = re.compile(rf"^// {FORMAT} .*\n(//.*\n)*?// kernel .*\n?", re.MULTILINE)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise IRError(f"cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8 text')}") from None


def read_kernel(text: str, origin: object, parse: Callable[[str], ir.Kernel] = ir.parse) -> ir.Kernel:
    try:
        return parse(text)
    except IRError as error:
        raise IRError(f"{origin}: {error.args[0]}", *error.args[1:]) from None


def _split_ptx(text: str, path: Path) -> tuple[str, str]:
    """Gives the PTX without the comment that says how to launch it; and that comment, on the lines where it stood."""
    found = _LAUNCH_COMMENT.search(text)
    if found is None:
        raise IRError(
            f"{path} does not say how to launch it. Save a kernel's asm['ptx'], which ends in lines like:",
            f"// {FORMAT} {VERSION}\n// kernel add(%x: *f32, %n: i32) {{target='sm_80', num_warps=4}}",
        )
    before = text[: found.start()]
    return before + text[found.end() :], "\n" * before.count("\n") + re.sub("(?m)^//", "", found[0])


@attrs.frozen(eq=False, slots=False)
class _Text:
    """Stands where a request has its function."""

    path: Path
    text: str
    name: str
    arg_names: list[str]

    @property
    def __name__(self) -> str:
        return self.name

    @property
    def signature(self) -> inspect.Signature:
        return inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in self.arg_names]
        )

    @functools.cached_property
    def cache_key(self) -> str:
        return hashlib.sha256((self.path.suffix + self.text).encode()).hexdigest()

    @property
    def is_ptx(self) -> bool:
        return self.path.suffix == ".ptx"

    def kernel(self) -> ir.Kernel:
        """For PTX, a kernel with no ops."""
        if not self.is_ptx:
            return read_kernel(self.text, self.path)
        kernel = read_kernel(_split_ptx(self.text, self.path)[1], self.path, parse_header)
        return attrs.evolve(kernel, stage=ir.Stage.FINAL, after=None)


@attrs.frozen(eq=False, slots=False)
class _FileRequest(Request):
    @property
    def text(self) -> _Text:
        return cast(_Text, self.function)

    @property
    def passes(self) -> tuple[Pass, ...]:
        return passes_left(self.text.kernel(), super().passes)

    def build(self) -> ir.Kernel:
        """Where a launch does not suit a function's kernel, it is compiled again. A file can go only part way back."""
        kernel = self.text.kernel()
        path = self.text.path
        wrong_guesses = set(GUESSES).intersection(self.options.disabled)  # the kernel is right none the less
        kernel.plan_launch(requires=tuple(guard for guard in kernel.launch.requires if guard[0] not in wrong_guesses))
        launch = kernel.launch
        coming = {each.name for each in self.passes}
        assumed = {entry[0] for entry in (*launch.requires, *launch.disjoint)}
        if launch.small and "offsets" not in coming:
            assumed.add(INT32_OFFSETS)
        if broken := assumed.intersection(split_switch(name)[0] for name in self.options.disabled):
            raise TritonError(
                f"{path} holds an assumption of `{min(broken)}` that this launch breaks. "
                f"Save the stage again, from a launch like this one or with disable={min(broken)!r}."
            )
        sensitive = range(len(self.divisors)) if launch.sensitive is None else launch.sensitive
        for at in sensitive if "coalesce" not in coming else ():
            needed = kernel.options.divisors[at]
            if self.divisors[at] < needed:
                raise TritonError(f"{path} was compiled for `{self.text.arg_names[at]}` a multiple of {needed}")
        asked = {name: getattr(self.options.build, name) for name in OPTIONS_OF_THE_IR}
        kernel.options = attrs.evolve(kernel.options, **asked, divisors=self.divisors)
        self.force_schedule(kernel)
        kernel.after = None
        return kernel

    def lower(self) -> Lowered:
        if not self.text.is_ptx:
            return super().lower()
        kernel = self.build()
        ptx = upgrade_ptx(*_split_ptx(self.text.text, self.text.path))
        return Lowered(Program.of(kernel, ptx), "", ir.to_text(kernel), kernel.schedule, ())


def _language_type(element: Element) -> dtypes.dtype:
    if isinstance(element, Pointer):
        return dtypes.pointer_type(_language_type(element.pointee))
    return dtypes.SHORT_NAMES[TRITON_NAMES[element.name]]


def compile_file(path: Path, keywords: Mapping[str, Any]) -> CompiledKernel:
    """The kernel takes the file's parameters, which include no constants. Options override the file's attributes."""
    source = _Text(path, read_text(path), "", [])
    kernel = source.kernel()
    arguments: dict[str, Argument] = {}
    for at, (parameter, divisor) in enumerate(zip(kernel.parameters, kernel.options.divisors, strict=True)):
        name = parameter.name if parameter.name.isidentifier() and parameter.name not in arguments else f"argument{at}"
        arguments[name] = Parameter(_language_type(parameter.type.element), min(divisor, 16))
    stated = kernel.options
    own = {
        "num_warps": stated.num_warps,
        "num_stages": stated.num_stages,
        "maxnreg": stated.maxnreg,
        "arch": stated.target,
        "enable_fp_fusion": stated.fp_fusion,
        "launch_cooperative_grid": stated.cooperative,
        "launch_pdl": stated.pdl,
    }
    if not any(each.name == "coalesce" for each in passes_left(kernel)):
        for name in own:
            if keywords.get(name, own[name]) != own[name]:
                raise ValueError(f"it is too late to change {name}: {path} is already compiled for {own[name]!r}")
        if keywords.get("schedule") is not None:
            raise ValueError(f"it is too late to give a schedule: edit the choices that are still open in {path}")
    function = cast(SourceFunction, attrs.evolve(source, name=kernel.name, arg_names=list(arguments)))
    return find_kernel(_FileRequest(function, arguments, parse_options(own | dict(keywords), None)))
