"""`minitri cache info` and `minitri cache clear`."""

from __future__ import annotations

import argparse

from minitri import settings
from minitri.runtime import store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["info", "clear"], nargs="?", default="info")


def run(arguments: argparse.Namespace) -> int:
    folder = settings.cache_dir()
    files = store.files()
    if arguments.action == "clear":
        store.clear()
        left = len(store.files())
        print(f"Removed {len(files) - left} files from {folder}" + (f"; {left} could not be removed" if left else ""))
        return int(left > 0)
    print(folder)
    for kind, meaning in store.KINDS.items():
        sizes = [status.st_size for path, status in files if path.suffix == f".{kind}"]
        print(f"{len(sizes):6} {meaning:20} {sum(sizes) / 2**20:8.1f} MB")
    print(f"The limit is {settings.cache_megabytes():g} MB (MINITRI_CACHE_MEGABYTES).")
    return 0
