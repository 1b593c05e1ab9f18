"""Finding and running ptxas, NVIDIA's assembler."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

from minitri import settings
from minitri.errors import PTXASError

INSTALL = "Install NVIDIA's wheel with `pip install -U nvidia-cuda-nvcc-cu12`, or name a ptxas in MINITRI_PTXAS."
_TOO_OLD = re.compile(r"Unsupported \.version|not defined for option 'gpu-name'|Unsupported \.target")


@attrs.frozen
class Assembly:
    """Machine code, and what ptxas said while making it."""

    cubin: bytes
    log: str

    def _figure(self, pattern: str) -> int:
        return max(map(int, re.findall(pattern, self.log)), default=0)

    @property
    def registers(self) -> int:
        return self._figure(r"Used (\d+) registers")

    @property
    def local_bytes(self) -> int:
        return self._figure(r"(\d+) bytes stack frame")


@attrs.frozen
class Ptxas:
    path: Path

    def identity(self) -> str:
        """What a cache key needs. Asking for the version would take longer than the cache hit."""
        status = self.path.stat()
        return f"{self.path} {status.st_size} {status.st_mtime_ns}"

    def version(self) -> str:
        try:
            answer = subprocess.run([self.path, "--version"], capture_output=True, timeout=10, check=False).stdout
        except (OSError, subprocess.TimeoutExpired):
            return "unknown"
        found = re.search(rb"\bV(\d[\d.]*)", answer)
        return found[1].decode() if found else "unknown"

    def assemble(self, ptx: str, gpu: str, options: Sequence[str] = ()) -> Assembly:
        try:
            # The files have fixed names, so nothing that a user wrote reaches a path.
            folder = Path(tempfile.mkdtemp(prefix="minitri-"))
            source, binary = folder / "kernel.ptx", folder / "kernel.cubin"
            source.write_text(ptx, encoding="utf-8")
        except OSError as error:
            raise PTXASError(f"cannot write ptxas's input: {error}. Free some space, or set TMPDIR.") from None
        command = [str(self.path), f"--gpu-name={gpu}", "-v", "-lineinfo", *options, str(source), "-o", str(binary)]
        try:
            log = self._run(command)
            if not binary.exists():
                raise PTXASError(f"ptxas wrote no machine code. {INSTALL}")
        except PTXASError as error:
            raise PTXASError(f"{error}\nThe PTX is kept in {source}. The command was:\n{shlex.join(command)}") from None
        assembly = Assembly(binary.read_bytes(), log)
        shutil.rmtree(folder, ignore_errors=True)
        return assembly

    def _run(self, command: list[str]) -> str:
        seconds = settings.ptxas_timeout()
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, check=False)
        except subprocess.TimeoutExpired:
            remedy = "Use smaller blocks or less unrolling, or raise MINITRI_PTXAS_TIMEOUT."
            raise PTXASError(f"ptxas did not finish in {seconds:g} s. {remedy}") from None
        except OSError as error:
            raise PTXASError(f"ptxas could not be started: {error}. {INSTALL}") from None
        log = (done.stdout + done.stderr).decode(errors="replace").strip()
        if done.returncode < 0:
            remedy = f"It may have run out of memory; if not, try another release. {INSTALL}"
            raise PTXASError(f"ptxas crashed with signal {-done.returncode}. {remedy}\n{log}")
        if done.returncode and _TOO_OLD.search(log):
            raise PTXASError(f"ptxas {self.version()} is too old for this target. {INSTALL}\n{log}")
        if done.returncode:
            remedy = "Check the kernel's inline assembly, `maxnreg` and `ptx_options`; else the fault is minitri's."
            raise PTXASError(f"ptxas refused the kernel. {remedy}\n{log}")
        return log


def find() -> Ptxas | None:
    """The ptxas that the settings name, else the wheel's, the CUDA toolkit's, or the one on the PATH."""
    named = settings.ptxas()
    if named == "none":
        return None
    if not named:
        return _search()
    if path := shutil.which(named):
        return Ptxas(Path(path).absolute())
    raise PTXASError(f"MINITRI_PTXAS names {named}, which is not a program. Correct it, or unset it.")


@functools.cache
def _search() -> Ptxas | None:
    for folder in _folders():
        with contextlib.suppress(OSError):
            if path := shutil.which("ptxas", path=folder):
                return Ptxas(Path(path).absolute())
    return None


def _folders() -> Iterator[str]:
    for wheel in ("cuda_nvcc", "cu13"):
        yield from (os.path.join(entry, "nvidia", wheel, "bin") for entry in sys.path if entry)
    yield from (os.path.join(home, "bin") for name in ("CUDA_HOME", "CUDA_PATH") if (home := os.environ.get(name)))
    yield os.environ.get("PATH", "")
    yield "/usr/local/cuda/bin"


settings.on_change.append(_search.cache_clear)
