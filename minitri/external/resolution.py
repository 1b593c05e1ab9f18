"""Finds the function that a call names, and all that it uses in turn."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from minitri.errors import LinkError
from minitri.external.ptx import MENTION
from minitri.external.symbols import SUPPLIED, Library, Symbol


class Definition(NamedTuple):
    library: Library
    symbol: Symbol

    @property
    def place(self) -> str:
        return f"{self.library.path}:{self.symbol.line}" if self.symbol.line else self.library.path


def find(libraries: Iterable[Library], name: str, may_be_private: bool = False) -> Definition | None:
    """As in any linker, a strong definition wins over weak ones, and the first of those over the rest."""
    found = [Definition(library, library.symbols[name]) for library in libraries if name in library.symbols]
    for linkage in ("visible", "weak", "private") if may_be_private else ("visible", "weak"):
        if best := [each for each in found if each.symbol.linkage == linkage]:
            if len(best) > 1 and linkage != "weak":
                raise LinkError(f"`{name}` is defined twice, at {best[0].place} and at {best[1].place}")
            return best[0]
    return None


def find_function(libraries: Sequence[Library], name: str) -> Definition | None:
    """None if only an opaque library can have it. PTX that people write often leaves out `.visible`, so it may."""
    found = find(libraries, name, may_be_private=True)
    if found and found.symbol.role != "function":
        raise LinkError(f"`{name}` at {found.place} is a {found.symbol.role}, and only a function can be called")
    if found or any(library.is_opaque for library in libraries):
        return found
    mangled = (symbol for each in libraries for symbol in each.symbols if symbol.startswith(f"_Z{len(name)}{name}"))
    if symbol := next(mangled, None):
        advice = f'C++ has named it `{symbol}`: use that name, or declare it `extern "C"`.'
    else:
        advice = "nvcc keeps a function that no kernel calls only with `-rdc=true`."
    raise LinkError(f"`{name}` is not defined in {' or '.join(library.path for library in libraries)}. {advice}")


class Needs:
    """All that some functions use, however indirectly."""

    def __init__(self, libraries: Sequence[Library], names: Iterable[str]) -> None:
        self._given = libraries
        self.functions = {name: find_function(libraries, name) for name in names}
        # For each definition, the names that it uses and what each leads to. None is left to the driver.
        self.uses: dict[Definition, dict[str, Definition | None]] = {}
        self._is_open = None in self.functions.values()
        pending = [found for found in self.functions.values() if found]
        for definition in pending:
            if definition not in self.uses:
                self.uses[definition] = self._used_by(definition)
                pending += filter(None, self.uses[definition].values())

    @property
    def libraries(self) -> list[Library]:
        """Those that have a part. What an opaque one needs is unknown, so with it comes all other machine code."""
        used = {definition.library for definition in self.uses}
        return [library for library in self._given if library in used or (self._is_open and library.kind != "ptx")]

    def _used_by(self, user: Definition) -> dict[str, Definition | None]:
        library = user.library
        if library.kind != "ptx":  # which function of a cubin needs which of its imports is the linker's to say
            found = {name: find(self._given, name) for name in library.imports if name not in SUPPLIED}
            self._is_open |= None in found.values()
            return found
        uses: dict[str, Definition | None] = {}
        for name in dict.fromkeys(MENTION.findall(user.symbol.text)):
            if name in library.symbols:
                own = Definition(library, library.symbols[name])
                uses[name] = find(self._given, name) if own.symbol.linkage != "private" else own
            elif name in library.imports:
                uses[name] = self._imported(user, name)
        return uses

    def _imported(self, user: Definition, name: str) -> Definition | None:
        what = f"`{user.symbol.name}` at {user.place} uses `{name}`"
        found = find(self._given, name)
        if found or name in SUPPLIED:
            return found
        if ".shared" in user.library.imports[name]:
            raise LinkError(f"{what}, the dynamic shared memory, where the kernel keeps its own data. Give it a size.")
        if not any(library.is_opaque for library in self._given):
            raise LinkError(f"{what}, which no library defines. Add the one that does to `extern_libs`.")
        self._is_open = True
        return None
