"""What `importlib.metadata` finds under the name "triton" once minitri stands in for it."""

from __future__ import annotations

import importlib.metadata
import os
from pathlib import Path


class Triton(importlib.metadata.Distribution):
    def __init__(self, version: str) -> None:
        self._text = f"Metadata-Version: 2.1\nName: triton\nVersion: {version}\nSummary: minitri, standing in\n"

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parents[3] / path
