"""Kernels that start from a file: IR at any stage, or PTX. So a stage can be saved, edited by hand and run."""

from __future__ import annotations

import functools
import hashlib
import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import attrs

from minitri import ir
from minitri.driver.dtypes import TRITON_NAMES
from minitri.driver.program import Program
from minitri.errors import IRError, TritonError
from minitri.ir.launch import INT32_OFFSETS, split_switch
from minitri.ir.printer import FORMAT
from minitri.ir.targets import TARGETS
from minitri.ir.types import Element, Pointer
from minitri.lang.python.source import SourceFunction
from minitri.lang.semantics import dtypes
from minitri.lang.semantics.arguments import Argument, BuildOptions, Parameter
from minitri.passes import PASSES, Pass
from minitri.runtime.compiler import Request
from minitri.runtime.kernel import CompiledKernel, find_kernel
from minitri.runtime.lowering import Lowered
from minitri.runtime.options import parse_options

_FROM_FRONT_END = ("target", "num_warps", "num_stages", "fp_fusion", "maxnreg", "cooperative", "pdl")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise IRError(f"cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8 text')}") from None


def read_kernel(text: str, origin: object) -> ir.Kernel:
    """Parse IR, and fill in the attributes that hand-written text may leave out."""
    try:
        kernel = ir.parse(text)
    except IRError as error:
        raise IRError(f"{origin}: {error.args[0]}", *error.args[1:]) from None
    for name in _FROM_FRONT_END:
        kernel.attrs.setdefault(name, getattr(BuildOptions(), name))
    elements = [parameter.type.element for parameter in kernel.parameters]
    least = tuple(each.pointee.bytes if isinstance(each, Pointer) else 1 for each in elements)
    divisors, warps = kernel.attrs.setdefault("divisors", least), kernel.attrs["num_warps"]
    if not isinstance(divisors, tuple) or len(divisors) != len(least) or not all(map(_is_power, divisors)):
        raise IRError(f"{origin}: `divisors` must have a power of two for each of the {len(least)} parameters")
    if not _is_power(warps):
        raise IRError(f"{origin}: `num_warps` must be a power of two")
    if any(parameter.type.shape for parameter in kernel.parameters):
        raise IRError(f"{origin}: a kernel's parameters are numbers and pointers, not blocks")
    return kernel


def _is_power(number: Any) -> bool:
    return isinstance(number, int) and number > 0 and not number & number - 1


def passes_left(kernel: ir.Kernel, table: Sequence[Pass]) -> tuple[Pass, ...]:
    """The passes after the one that the attribute `after` names. Without it: all, or none for finished IR."""
    names, after = [each.name for each in table], kernel.attrs.get("after")
    if after is None:
        return () if "shared" in kernel.attrs else tuple(table)
    if after not in names:
        raise IRError(f"the kernel's `after` is {after!r}, which is not a pass")
    return tuple(table[names.index(after) + 1 :])


def mark_stage(kernel: ir.Kernel, done: str) -> None:
    """Note how far a kernel has come. A clean-up pass that runs in several places says nothing about that."""
    if sum(each.name == done for each in PASSES) == 1:
        kernel.attrs["after"] = done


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

    def kernel(self) -> ir.Kernel:
        """For PTX, a kernel with no ops, from the comment that says how to launch it."""
        if self.path.suffix != ".ptx":
            return read_kernel(self.text, self.path)
        lines = self.text.splitlines()
        start = next((at for at, line in enumerate(lines[:-1]) if line.startswith(f"// {FORMAT} ")), None)
        if start is None:
            raise IRError(
                f"{self.path} does not say how to launch it. Save a kernel's asm['ptx'], which ends in two lines like:",
                f"// {FORMAT} 1\n// kernel add(%x: *f32, %n: i32) {{target='sm_80', num_warps=4}}",
            )
        version, header = (line.removeprefix("//") for line in lines[start : start + 2])
        kernel = read_kernel("\n" * start + f"{version}\n{header} {{\nyield\n}}", self.path)
        kernel.attrs.setdefault("shared", 0)
        return kernel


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
        kernel, path = self.text.kernel(), self.text.path
        assumed = {entry[0] for name in ("requires", "disjoint") for entry in kernel.attrs.get(name, ())}
        if "small" in kernel.attrs and not any(each.name == "offsets" for each in self.passes):
            assumed.add(INT32_OFFSETS)
        if broken := assumed.intersection(split_switch(name)[0] for name in self.options.disabled):
            raise TritonError(
                f"{path} holds an assumption of `{min(broken)}` that this launch breaks. "
                f"Save the stage again, from a launch like this one or with disable={min(broken)!r}."
            )
        is_late = not any(each.name == "coalesce" for each in self.passes)
        for at in kernel.attrs.get("sensitive", range(len(self.divisors))) if is_late else ():
            if self.divisors[at] < (needed := kernel.attrs["divisors"][at]):
                raise TritonError(f"{path} was compiled for `{self.text.arg_names[at]}` a multiple of {needed}")
        kernel.attrs.pop("after", None)
        kernel.attrs |= {name: getattr(self.options.build, name) for name in _FROM_FRONT_END}
        kernel.attrs["divisors"] = self.divisors
        return kernel

    def lower(self) -> Lowered:
        if self.text.path.suffix != ".ptx":
            return super().lower()
        kernel, ptx = self.build(), self.text.text.partition(f"// {FORMAT} ")
        after_comment = "".join(ptx[2].splitlines(keepends=True)[2:])
        return Lowered(Program.of(kernel, ptx[0] + after_comment), "", ir.to_text(kernel), ())


def _language_type(element: Element) -> dtypes.dtype:
    if isinstance(element, Pointer):
        return dtypes.pointer_type(_language_type(element.pointee))
    return dtypes.SHORT_NAMES[TRITON_NAMES[element.name]]


def compile_file(path: Path, keywords: Mapping[str, Any]) -> CompiledKernel:
    """The kernel takes the file's parameters, which include no constants. Options override the file's attributes."""
    source = _Text(path, read_text(path), "", [])
    kernel = source.kernel()
    arguments: dict[str, Argument] = {}
    for at, (parameter, divisor) in enumerate(zip(kernel.parameters, kernel.attrs["divisors"], strict=True)):
        name = parameter.name if parameter.name.isidentifier() and parameter.name not in arguments else f"argument{at}"
        arguments[name] = Parameter(_language_type(parameter.type.element), min(divisor, 16))
    stated = kernel.attrs
    own = {name: stated[name] for name in ("num_warps", "num_stages", "maxnreg")} | {
        "arch": TARGETS[stated["target"]].name,
        "enable_fp_fusion": stated["fp_fusion"],
        "launch_cooperative_grid": stated["cooperative"],
        "launch_pdl": stated["pdl"],
    }
    is_laid_out = not any(each.name == "coalesce" for each in passes_left(kernel, PASSES))
    if is_laid_out and (fixed := [name for name in own if keywords.get(name, own[name]) != own[name]]):
        raise ValueError(f"it is too late to change {fixed[0]}: {path} is already compiled for {own[fixed[0]]!r}")
    function = cast(SourceFunction, attrs.evolve(source, name=kernel.name, arg_names=list(arguments)))
    return find_kernel(_FileRequest(function, arguments, parse_options(own | dict(keywords), None)))
