"""Saves kernels' source, IR and PTX."""

from __future__ import annotations

import io
import re
import tarfile
from pathlib import Path

MOST_BYTES = 14 << 20
_DEBUG_INFORMATION = re.compile(r"(?m)^\s*\.(loc|file)\s.*\n|^#loc.*\n| loc\(#loc\d*\)")


def without_locations(text: str) -> str:
    """Paths and line numbers only get in the way of reading and comparing."""
    return _DEBUG_INFORMATION.sub("", text.partition("\t.section\t.debug")[0])


def write_archive(path: Path, texts: dict[str, str]) -> None:
    """Takes the texts in their order, until the archive is full."""
    with path.open("wb") as file, tarfile.open(fileobj=file, mode="w:xz", preset=1) as archive:
        for count, (name, text) in enumerate(texts.items()):
            if file.tell() > MOST_BYTES:
                print(f"{path.name} is full, and lacks {len(texts) - count} texts")
                break
            content = without_locations(text).encode()
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
