"""What a kernel's PTX gains from its libraries.

Functions in PTX are copied in, with all that they use, so one run of ptxas makes the whole kernel and the simulator
can run it. Machine code is named in a comment, which the driver's loader reads. So the text alone says what the
kernel is: it can be saved, and it is the key of its cubin.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterator

from minitri.errors import LinkError
from minitri.external.files import recall_library
from minitri.external.ptx import MENTION
from minitri.external.resolution import Definition, Needs
from minitri.external.symbols import Library
from minitri.target import Target

SHARED_SLACK = 1024
"""The bytes of shared memory that a linked kernel takes on top, to align its buffers within.

The linker puts dynamic shared memory right after a library's own, whatever alignment ptxas 12.9 was asked for. A
swizzled tile that does not start on a multiple of 1,024 is read wrongly, with no fault.
"""
_COPIED = "// Copied from the library"
_LINKED = "// Link with the library"
_LINKED_LINE = re.compile(rf'^{_LINKED} ("(?:[ !#-\[\]-~]|\\["\\bfnrt]|\\u[0-9a-f]{{4}})*") (\w+)$', re.MULTILINE)
_INSTRUCTION = re.compile(r"@|[a-z][\w.:]*(?:\s|;|$)(?!\s*:)")


def has_copies(ptx: str) -> bool:
    return f"\n{_COPIED}" in ptx


def needs_linking(ptx: str) -> bool:
    return f"\n{_LINKED}" in ptx


def linked_libraries(ptx: str) -> list[Library]:
    """The machine code that a kernel's PTX names."""
    return [recall_library(json.loads(path), digest) for path, digest in _LINKED_LINE.findall(ptx)]


def check_target(library: Library, target: Target) -> None:
    """Machine code is checked when it is loaded, since it must suit the GPU and not the target."""
    is_for_one_gpu = library.target.endswith("a") and library.target != target.name
    if library.kind == "ptx" and (library.capability > target.capability or is_for_one_gpu):
        raise LinkError(
            f"the library {library.path} is for {library.target}, and the kernel for {target.name}. "
            f"Compile the library with `-arch={target.name}`, or for an older GPU."
        )


def renamed(text: str, names: dict[str, str]) -> str:
    changed = {old: new for old, new in names.items() if old != new}
    return MENTION.sub(lambda match: changed.get(match[0], match[0]), text) if changed else text


class Linkage:
    """`declared` has the names that the module has already, beside the kernel's own."""

    def __init__(self, needs: Needs, kernel_name: str, declared: Collection[str]) -> None:
        self._needs = needs
        self._declared = declared
        self._linked = [library for library in needs.libraries if library.kind != "ptx"]
        self._copied = [definition for definition in needs.uses if definition.library.kind == "ptx"]
        # The host may look up a variable that the kernel does not use, as NVSHMEM does its version.
        for library in needs.libraries:
            self._copied += (each for each in _plain_variables(library) if each not in needs.uses)
        self._imports = {
            name: user.library.imports.get(name) or _as_import(user.library, name)
            for user in self._copied
            for name, found in needs.uses.get(user, {}).items()
            if found is None or found.library.kind != "ptx"
        }
        foreign = {name for library in self._linked for name in library.symbols} | self._imports.keys()
        if kernel_name in foreign or needs.functions.get(kernel_name, True) is None:
            raise LinkError(f"the kernel and a symbol of a library are both named `{kernel_name}`. Rename the kernel.")
        self._names = self._choose_names({kernel_name, *declared, *foreign})

    def _choose_names(self, taken: set[str]) -> dict[Definition, str]:
        """Two libraries may each have a private `$str`. What others can see has the first claim to its name."""
        names = {}
        for definition in sorted(self._copied, key=lambda each: each.symbol.linkage == "private"):
            name = definition.symbol.name
            while name in taken:
                name += "$"
            taken.add(name)
            names[definition] = name
        return names

    @property
    def called(self) -> dict[str, str]:
        """The name in the module of each copied function that the kernel calls."""
        return {name: self._names[found] for name, found in self._needs.functions.items() if found in self._names}

    @property
    def imported(self) -> Collection[str]:
        return self._imports.keys()

    @property
    def version(self) -> tuple[int, ...]:
        return max((definition.library.version for definition in self._copied), default=())

    def lines(self, file_number: Callable[[str], int]) -> list[str]:
        """PTX wants each name declared before it is used, so the functions' headers come first."""
        functions = [each for each in self._copied if each.symbol.role == "function"]
        lines = [
            f"{_COPIED if x.kind == 'ptx' else _LINKED} {json.dumps(x.path)} {x.digest}" for x in self._needs.libraries
        ]
        lines += dict.fromkeys(text for name, text in self._imports.items() if name not in self._declared)
        lines += [f"{self._text(each, each.symbol.header)};" for each in functions]
        lines += dict.fromkeys(self._text(each, each.symbol.text) for each in self._variables())
        for each in functions:
            lines += _numbered(self._text(each, each.symbol.text), file_number(each.library.path), each.symbol.line)
        return lines

    def _text(self, definition: Definition, text: str) -> str:
        uses = {definition.symbol.name: definition} | self._needs.uses.get(definition, {})
        return renamed(text, {name: self._names[found] for name, found in uses.items() if found in self._names})

    def _variables(self) -> list[Definition]:
        """Each after those whose addresses it starts with."""
        ordered: list[Definition] = []
        seen: set[Definition] = set()

        def visit(definition: Definition | None) -> None:
            if definition in self._names and definition not in seen and definition.symbol.role == "variable":
                seen.add(definition)
                for used in self._needs.uses.get(definition, {}).values():
                    visit(used)
                ordered.append(definition)

        for definition in self._copied:
            visit(definition)
        return ordered


def _plain_variables(library: Library) -> Iterator[Definition]:
    """The visible variables of PTX that hold no address of another symbol."""
    for name, symbol in library.symbols.items() if library.kind == "ptx" else ():
        is_public = symbol.role == "variable" and symbol.linkage == "visible" and ".shared" not in symbol.text
        if is_public and MENTION.findall(symbol.text) == [name]:
            yield Definition(library, symbol)


def _as_import(library: Library, name: str) -> str:
    """A declaration in place of a weak definition, over which one in machine code has won."""
    symbol = library.symbols[name]
    return re.sub(r"^\.\w+", ".extern", symbol.header or re.split("[=;]", symbol.text)[0]) + ";"


def _numbered(text: str, file: int, first: int) -> Iterator[str]:
    """A function with a `.loc` before each instruction, so that a fault or a profile names the library's own line."""
    is_between_statements = False
    for number, line in enumerate(text.split("\n"), first):
        if code := line.strip():
            if is_between_statements and _INSTRUCTION.match(code):
                yield f"  .loc {file} {number} 0"
            is_between_statements = (
                code.endswith((";", ":")) or code in ("{", "}") or bool(re.search(r"\)\s*\{$", code))
            )
            yield line.rstrip()
