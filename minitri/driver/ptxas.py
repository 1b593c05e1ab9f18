"""Finding and running ptxas, NVIDIA's assembler."""

from __future__ import annotations

import contextlib
import functools
import math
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
from minitri.external.linking import has_copies

INSTALL = "Install NVIDIA's wheel with `pip install -U nvidia-cuda-nvcc-cu12`, or name a ptxas in MINITRI_PTXAS."
INSTALL_NEWER = "Install a later one with `pip install -U nvidia-cuda-nvcc`, or name one in MINITRI_PTXAS."
_TOO_OLD = re.compile(r"Unsupported \.version|Unsupported \.target")
_NEWEST_PTX = re.compile(r"Unsupported \.version [\d.]+; current version is '([\d.]+)'")
_UNKNOWN_GPU = re.compile(r"'(\w+)' is not defined for option 'gpu-name'")

# ptxas grows its heap a page at a time, and the faults are a large part of a short run. This asks glibc for huge pages.
_HEAP = {"GLIBC_TUNABLES": f"glibc.malloc.hugetlb=1:glibc.malloc.top_pad={64 << 20}"}


class UnknownGpu(PTXASError):
    """A GPU that came after this ptxas."""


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

    @property
    def spilt_bytes(self) -> int:
        """What its instructions store for want of registers. A stack frame may hold a library's arrays too."""
        return self._figure(r"(\d+) bytes spill stores")


@attrs.frozen
class Ptxas:
    path: Path

    def identity(self) -> str:
        """What a cache key needs. Asking for the version would take longer than the cache hit."""
        status = self.path.stat()
        return f"{self.path} {status.st_size} {status.st_mtime_ns}"

    def _answer(self, option: str) -> str:
        try:
            answer = subprocess.run([self.path, option], capture_output=True, timeout=10, check=False).stdout
        except (OSError, subprocess.TimeoutExpired):
            return ""
        return answer.decode(errors="replace")

    def knows(self, gpu: str) -> bool:
        return f"'{gpu}'" in self._answer("--help")

    def version(self) -> str:
        found = re.search(r"\bV(\d[\d.]*)", self._answer("--version"))
        return found[1] if found else "unknown"

    def release(self) -> tuple[int, ...]:
        """The version as numbers. There are none if the program does not run."""
        return tuple(map(int, re.findall(r"\d+", self.version())))

    def assemble(self, ptx: str, gpu: str, options: Sequence[str] = ()) -> Assembly:
        try:
            # The files have fixed names, so nothing that a user wrote reaches a path.
            folder = Path(tempfile.mkdtemp(prefix="minitri-"))
            source = folder / "kernel.ptx"
            binary = folder / "kernel.cubin"
            source.write_text(ptx, encoding="utf-8")
        except OSError as error:
            raise PTXASError(f"cannot write ptxas's input: {error}. Free some space, or set TMPDIR.") from None
        command = [str(self.path), f"--gpu-name={gpu}", "-v", "-lineinfo", *options, str(source), "-o", str(binary)]
        try:
            log = self._run(command)
            if not binary.exists():
                raise PTXASError(f"ptxas wrote no machine code. {INSTALL}")
        except UnknownGpu:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        except PTXASError as error:
            # nvcc gives a library the version of its own release, though few use anything so new.
            if has_copies(ptx) and (newest := _NEWEST_PTX.search(str(error))):
                older = re.sub(r"\.version [\d.]+", f".version {newest[1]}", ptx, count=1)
                if older != ptx:
                    shutil.rmtree(folder, ignore_errors=True)
                    return self.assemble(older, gpu, options)
            raise PTXASError(f"{error}\nThe PTX is kept in {source}. The command was:\n{shlex.join(command)}") from None
        assembly = Assembly(binary.read_bytes(), log)
        shutil.rmtree(folder, ignore_errors=True)
        return assembly

    def _run(self, command: list[str]) -> str:
        seconds = settings.ptxas_timeout()
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, env=_HEAP | os.environ
            )
        except subprocess.TimeoutExpired:
            remedy = "Use smaller blocks or less unrolling, or raise MINITRI_PTXAS_TIMEOUT."
            raise PTXASError(f"ptxas did not finish in {seconds:g} s. {remedy}") from None
        except OSError as error:
            raise PTXASError(f"ptxas could not be started: {error}. {INSTALL}") from None
        log = (done.stdout + done.stderr).decode(errors="replace").strip()
        if done.returncode < 0:
            remedy = f"It may have run out of memory; if not, try another release. {INSTALL}"
            raise PTXASError(f"ptxas crashed with signal {-done.returncode}. {remedy}\n{log}")
        if done.returncode and (unknown := _UNKNOWN_GPU.search(log)):
            raise UnknownGpu(f"ptxas {self.version()} does not know {unknown[1]}. {INSTALL_NEWER}")
        if done.returncode and _TOO_OLD.search(log):
            raise PTXASError(f"ptxas {self.version()} is too old for this target. {INSTALL}\n{log}")
        if done.returncode:
            remedy = (
                "Check its inline assembly, its libraries, `maxnreg` and `ptx_options`; else the fault is minitri's."
            )
            raise PTXASError(f"ptxas refused the kernel. {remedy}\n{log}")
        return log


def find() -> Ptxas | None:
    """The ptxas that the settings name, else the newest of those in NVIDIA's wheels, the CUDA toolkit and the PATH."""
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
    installed: dict[Path, Ptxas] = {}
    for folder in _folders():
        with contextlib.suppress(OSError):
            if path := shutil.which("ptxas", path=folder):
                installed.setdefault(Path(path).resolve(), Ptxas(Path(path).absolute()))
    if len(installed) < 2:
        return next(iter(installed.values()), None)
    newest_loadable = driver_major()

    def merit(assembler: Ptxas) -> tuple[bool, tuple[int, ...]]:
        release = assembler.release()
        return bool(release) and release[0] <= newest_loadable, release

    return max(installed.values(), key=merit)


def driver_major() -> float:
    """A driver loads no machine code from a later major release of CUDA than its own."""
    if settings.backend() != "sim":
        with contextlib.suppress(ImportError, OSError, RuntimeError):  # no bindings, or no driver
            from minitri.driver.cuda import driver_version

            return int(driver_version().partition(".")[0]) or math.inf
    return math.inf


def _folders() -> Iterator[str]:
    for wheel in ("cuda_nvcc", "cu13"):
        yield from (os.path.join(entry, "nvidia", wheel, "bin") for entry in sys.path if entry)
    yield from (os.path.join(home, "bin") for name in ("CUDA_HOME", "CUDA_PATH") if (home := os.environ.get(name)))
    yield os.environ.get("PATH", "")
    yield "/usr/local/cuda/bin"


settings.on_change.append(_search.cache_clear)
