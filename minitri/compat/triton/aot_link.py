"""Triton's `tools.link`: joins the specialisations that `tools.compile` wrote behind one function for each kernel.

An algorithm is one set of constants. Within it, the specialisation with the most hints that all hold is launched.
"""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import attrs

from minitri.errors import TritonError
from minitri.export.ctext import function_name
from minitri.export.files import refuse_to_replace_others, write_together
from minitri.export.interface import header_of
from minitri.export.signature import ONE

_DIRECTIVES = re.compile(
    r"^// tt-linker: ((\w+)_[0-9a-f]{8}_(?:\d+[cd])*):((?:\w+ \w+(?:, )?)*):(\w+)\n// minitri-hints:((?: \d+)*)$",
    re.MULTILINE | re.ASCII,
)


class LinkerError(TritonError):
    """The headers cannot be joined."""


@attrs.frozen
class Specialisation:
    name: str
    kernel: str
    algorithm: str
    types: tuple[str, ...]
    names: tuple[str, ...]
    hints: tuple[int, ...]  # 0 where there is none

    def _typed(self, with_ones: bool) -> list[str]:
        every = zip(self.types, self.names, self.hints, strict=True)
        return [f"{kind} {name}" for kind, name, hint in every if with_ones or hint != ONE]

    @property
    def parameters(self) -> str:
        """Those of a function that chooses among specialisations, and so takes the arguments that may be 1."""
        return ", ".join(["CUstream stream", *self._typed(True)])

    @property
    def prototype(self) -> str:
        return f"CUresult {self.name}({', '.join(['CUstream stream', *self._typed(False)])})"

    def directives(self) -> str:
        """Triton's comment, and one more. The name's suffix counts the constants too, so it cannot place the hints."""
        hints = "".join(f" {hint}" for hint in self.hints)
        return f"// tt-linker: {self.name}:{', '.join(self._typed(True))}:{self.algorithm}\n// minitri-hints:{hints}\n"

    def launch_if_it_applies(self, names: Sequence[str]) -> str:
        pairs = list(zip(names, self.hints, strict=True))
        tests = [f"{name} == 1" if hint == ONE else f"{name} % {hint} == 0" for name, hint in pairs if hint]
        passed = ", ".join(["stream", *(name for name, hint in pairs if hint != ONE)])
        return f"    if ({' && '.join(tests) or 'true'})\n        return {self.name}({passed});\n"


def _read(path: Path) -> list[Specialisation]:
    try:
        text = path.read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise LinkerError(f"cannot read {path}: {error.strerror}") from None
    found = []
    for name, kernel, parameters, algorithm, hints in _DIRECTIVES.findall(text):
        words = re.findall(r"\w+", parameters)
        numbers = tuple(map(int, hints.split()))
        found.append(Specialisation(name, kernel, algorithm, tuple(words[::2]), tuple(words[1::2]), numbers))
    if len(found) != text.count("// tt-linker:") or any(len(each.hints) != len(each.names) for each in found):
        raise LinkerError(f"{path} was not written by minitri's tools.compile, or has been changed. Compile it again.")
    return found


def _functions(name: str, every: Sequence[Specialisation]) -> dict[str, str]:
    """The prototype and the body of each function for one kernel."""
    first = every[0]
    if other := next((each for each in every if each.types != first.types), None):
        raise LinkerError(f"{first.name} takes ({first.parameters}), but {other.name} takes ({other.parameters})")
    algorithms: dict[str, list[Specialisation]] = {}
    for each in every:
        algorithms.setdefault(f"{name}_{each.algorithm}", []).append(each)
    arguments = ", ".join(["stream", *first.names])
    chooser = "algo_id" if "algo_id" not in first.names else "minitri_algo_id"
    refusal = "    return CUDA_ERROR_INVALID_VALUE;\n"

    functions = {}
    for algorithm, members in algorithms.items():
        members.sort(key=lambda each: (sum(map(bool, each.hints)), sum(each.hints)), reverse=True)
        launches = "".join(each.launch_if_it_applies(first.names) for each in members)
        functions[f"CUresult {algorithm}({first.parameters})"] = launches + refusal
        for verb in ("load", "unload"):
            functions[f"void {verb}_{algorithm}(void)"] = "".join(f"    {verb}_{each.name}();\n" for each in members)
    cases = (f"    if ({chooser} == {at}) return {each}({arguments});\n" for at, each in enumerate(algorithms))
    functions[f"CUresult {name}({first.parameters}, int {chooser})"] = "".join(cases) + refusal
    functions[f"CUresult {name}_default({first.parameters})"] = f"    return {next(iter(algorithms))}({arguments});\n"
    functions[f"int {name}_get_num_algos(void)"] = f"    return {len(algorithms)};\n"
    for verb in ("load", "unload"):
        functions[f"void {verb}_{name}(void)"] = "".join(f"    {verb}_{each}();\n" for each in algorithms)
    return functions


def link(headers: Iterable[str | os.PathLike[str]], out: str | os.PathLike[str], prefix: str = "") -> list[Path]:
    """Writes OUT.h and OUT.c. Algorithms are numbered in the order of the headers."""
    every = list(dict.fromkeys(each for header in headers for each in _read(Path(header))))
    if not every:
        raise LinkerError("none of the headers was written by tools.compile")
    paths = [Path(out).with_suffix(suffix) for suffix in (".h", ".c")]
    refuse_to_replace_others(*paths)
    kernels = list(dict.fromkeys(each.kernel for each in every))
    functions: dict[str, str] = {}
    for kernel in kernels:
        functions |= _functions(function_name(prefix + kernel), [each for each in every if each.kernel == kernel])

    comment = ["Chooses among " + ", ".join(each.name for each in every)]
    declarations = "".join(f"{prototype};\n" for prototype in functions)
    called = "".join(f"{x.prototype};\nvoid load_{x.name}(void);\nvoid unload_{x.name}(void);\n" for x in every)
    guard = prefix + "_".join(kernels)
    definitions = (f"{prototype} {{\n{body}}}\n" for prototype, body in functions.items())
    source = "\n".join([header_of(guard, comment, f"{called}\n{declarations}"), *definitions])
    return write_together(dict(zip(paths, (header_of(guard, comment, declarations), source), strict=True)))


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="tools.link", description="Joins what tools.compile wrote.")
    parser.add_argument("headers", nargs="+", help="the headers that tools.compile wrote")
    parser.add_argument("--out", "-o", type=Path, required=True, help="writes OUT.h and OUT.c")
    parser.add_argument("--prefix", default="", help="is put before the name of each kernel")
    arguments = parser.parse_args(words)
    try:
        link(arguments.headers, arguments.out, arguments.prefix)
    except TritonError as error:
        print(f"minitri: {error}", file=sys.stderr)
        return 1
    return 0
