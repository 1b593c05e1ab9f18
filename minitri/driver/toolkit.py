"""Finding the programs of the CUDA toolkit that read machine code."""

from __future__ import annotations

import os
import shutil
import sys


def find_tool(name: str) -> str | None:
    """On the PATH, else in one of NVIDIA's wheels, else in the CUDA toolkit."""
    wheels = [os.path.join(entry, "nvidia", each) for each in ("cu13", f"cuda_{name}") for entry in sys.path if entry]
    homes = filter(None, [*wheels, os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"])
    folders = [os.environ.get("PATH", ""), *(os.path.join(home, "bin") for home in homes)]
    return next(filter(None, (shutil.which(name, path=folder) for folder in folders)), None)
