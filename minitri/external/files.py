"""Reads a library's file. Its kind is told from its contents, whatever its name."""

from __future__ import annotations

import codecs
import hashlib
import os
import re
import shlex
import stat

import attrs

from minitri.errors import LinkError
from minitri.external import cubin, ptx
from minitri.external.symbols import Kind, Library

_BITCODE = b"BC\xc0\xde", b"\xde\xc0\x17\x0b"
_CONTAINERS: dict[bytes, Kind] = {b"\x50\xed\x55\xba": "fatbin", b"!<arch>\n": "archive", b"\x7fELF": "object"}
_LLVM_TEXT = re.compile(r"^(define |declare |target triple)", re.MULTILINE)

Stamp = tuple[int, ...]
_by_path: dict[str, tuple[Stamp, Library]] = {}
_by_digest: dict[str, Library] = {}


def stamp(path: str) -> Stamp:
    """Changes whenever the file does, and is quick enough to ask for at each launch."""
    try:
        status = os.stat(path)
    except (OSError, ValueError) as error:
        raise LinkError(f"cannot read the library {path}: {getattr(error, 'strerror', error)}") from None
    if not stat.S_ISREG(status.st_mode):
        raise LinkError(f"cannot read the library {path}: it is not a file")
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_library(path: str) -> Library:
    """The file as it is now."""
    now = stamp(path)
    known = _by_path.get(path)
    if known is None or known[0] != now:
        try:
            with open(path, "rb") as file:
                library = _library(path, file.read())
        except OSError as error:
            raise LinkError(f"cannot read the library {path}: {error.strerror}") from None
        known = _by_path[path] = now, library
        _by_digest[library.digest] = library
    return known[1]


def recall_library(path: str, digest: str) -> Library:
    """The file as it was when a kernel was built. This process may still know it, though it has changed or moved."""
    if digest not in _by_digest and read_library(path).digest != digest:
        raise LinkError(f"the library {path} has changed since the kernel was saved. Compile it from its source again.")
    return attrs.evolve(_by_digest[digest], path=path)


def _library(path: str, data: bytes) -> Library:
    if data.startswith(_BITCODE):
        raise _is_llvm(path, "bitcode")
    if cubin.is_cubin(data):
        return cubin.read(path, _digest(data), data)
    for magic, kind in _CONTAINERS.items():
        if data.startswith(magic):
            return Library(path, _digest(data), kind, data)
    text = _text(data)
    if ptx.is_ptx(text):
        return ptx.read(path, _digest(text.encode()), text)
    if _LLVM_TEXT.search(text):
        raise _is_llvm(path, "IR")
    raise LinkError(
        f"the library {path} is neither PTX, which starts with `.version`, nor machine code. If it is CUDA C++, run:\n"
        + shlex.join(["nvcc", "-ptx", "-rdc=true", "-arch=sm_75", path, "-o", _as_ptx(path)])
    )


def _is_llvm(path: str, form: str) -> LinkError:
    command = shlex.join(["llc", "-march=nvptx64", "-mcpu=sm_75", path, "-o", _as_ptx(path)])
    return LinkError(f"the library {path} is LLVM {form}, which minitri does not link. Give it as PTX:\n{command}")


def _as_ptx(path: str) -> str:
    stem, suffix = os.path.splitext(path)
    return f"{path if suffix == '.ptx' else stem}.ptx"


def _text(data: bytes) -> str:
    """Editors add a byte order mark and carriage returns, PowerShell writes UTF-16, and NVRTC ends with a zero."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    return re.sub(r"\r\n?", "\n", text).rstrip("\0")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
