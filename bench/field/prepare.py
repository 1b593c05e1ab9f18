"""Fills FOLDER with the files of the libraries that the workloads name, from PyPI.

A package that has no wheel has its setup.py run by pip, which then needs torch, setuptools, wheel and ninja.
"""

from __future__ import annotations

import argparse
import fnmatch
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from catalogue import libraries

PLATFORMS = [f"--platform=manylinux_2_{minor}_x86_64" for minor in (17, 24, 28, 31)]


def download(requirement: str, folder: Path) -> Path:
    """A wheel if there is one, and otherwise the source."""
    pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", str(folder), requirement]
    wheel = subprocess.run([*pip, "--only-binary=:all:", "--python-version=3.12", *PLATFORMS], capture_output=True)
    if wheel.returncode:
        subprocess.run([*pip, "--no-build-isolation"], env=os.environ | {"MAMBA_SKIP_CUDA_BUILD": "TRUE"}, check=True)
    return next(folder.iterdir())


def files_of(archive: Path) -> Iterator[tuple[str, bytes]]:
    """Each file's path and content. A wheel's native code is left out."""
    if archive.suffix == ".whl":
        with zipfile.ZipFile(archive) as wheel:
            for name in wheel.namelist():
                if name.endswith((".py", ".json", ".yaml")):
                    yield name, wheel.read(name)
    else:
        with tarfile.open(archive) as source:
            for member in source:
                if member.isfile():
                    yield member.name.partition("/")[2], source.extractfile(member).read()


def is_wanted(name: str, patterns: list[str]) -> bool:
    """The last pattern that matches decides. One that begins with ! leaves the file out."""
    matching = [pattern for pattern in patterns if fnmatch.fnmatchcase(name, pattern.lstrip("!"))]
    return bool(matching) and not matching[-1].startswith("!") and ".." not in name.split("/")


def unpack(requirement: str, patterns: list[str], site: Path) -> None:
    with tempfile.TemporaryDirectory() as downloads:
        for name, content in files_of(download(requirement, Path(downloads))):
            if is_wanted(name, patterns):
                path = site / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=[each.name for each in libraries()], help="these libraries")
    options = parser.parse_args()
    for library in libraries():
        if options.only and library.name not in options.only:
            continue
        site = options.folder / "site" / library.name
        shutil.rmtree(site, ignore_errors=True)
        for requirement, patterns in library.packages.items():
            print(requirement, flush=True)
            unpack(requirement, patterns, site)


if __name__ == "__main__":
    main()
