"""Writes names, comments and data as C, so that nothing in a user's text can be taken for code."""

from __future__ import annotations

import re
from collections.abc import Iterable

from minitri.errors import TritonError
from minitri.lang.python.frame import ascii_name

_RESERVED_WORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield compl
    concept const const_cast consteval constexpr constinit continue decltype default delete do double dynamic_cast else
    enum explicit export extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict return short signed
    sizeof static static_assert static_cast struct switch template this thread_local throw true try typedef typeid
    typename typeof typeof_unqual union unsigned using virtual void volatile wchar_t while xor xor_eq
    BIG_ENDIAN BUFSIZ BYTE_ORDER EOF EXIT_FAILURE EXIT_SUCCESS FD_SETSIZE INFINITY LITTLE_ENDIAN NAN NULL RAND_MAX
    SIZE_MAX errno linux main stderr stdin stdout unix
"""
"""The keywords of C and C++, and the macros that a compiler or a common header defines."""
_RESERVED = frozenset(_RESERVED_WORDS.split())
_RESERVED_FORMS = re.compile(
    r"_[_A-Z].*|(minitri|MINITRI|CUDA)_.*|CU[a-z].*|(u?int|char|size)\d*_t|U?INT\w*_(MIN|MAX)|\d.*|"
)
_LINE_BYTES = 64
_ESCAPES = [chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}" for byte in range(256)]
_ESCAPES[ord("\n")] = "\\n"
_LONG_ZERO = re.compile(r"\\000(?![0-9])")  # most of a cubin is zeros, and one digit will do unless another follows


class ExportError(TritonError):
    """A kernel cannot be exported as it was asked for."""


def _is_reserved(name: str) -> bool:
    return name in _RESERVED or bool(_RESERVED_FORMS.fullmatch(name))


def function_name(name: str) -> str:
    """A function's name is not changed quietly, since the user's program has to call it."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or _is_reserved(name):
        raise ExportError(f"{name!r} cannot be the name of a function in C and C++. Give the function another name.")
    return name


def parameter_names(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Distinct identifiers, which are the names themselves wherever C allows."""
    used = set(taken)
    result = []
    for name in map(ascii_name, names):
        identifier = f"arg_{name}" if _is_reserved(name) else name
        while identifier in used:
            identifier += "_"
        used.add(identifier)
        result.append(identifier)
    return result


def commented(text: str) -> str:
    """Text that stays on one line inside `/* */`. A backslash or a trigraph could join it to the next."""
    plain = re.sub(r"[^ -~]|\\", "_", text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", plain)


def string(data: bytes | str) -> str:
    """A string literal. Compilers read these many times faster than they do lists of numbers."""
    if isinstance(data, str):
        lines = data.encode(errors="backslashreplace").splitlines(keepends=True)
    else:
        lines = [data[at : at + _LINE_BYTES] for at in range(0, len(data), _LINE_BYTES)]
    text = "\n".join('"' + "".join(map(_ESCAPES.__getitem__, line)) + '"' for line in lines or [b""])
    return _LONG_ZERO.sub(r"\\0", text)
