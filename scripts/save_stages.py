"""Saves every stage of many kernels as an earlier compiler wrote them, for tests/ir/test_saved_stages.py.

    python scripts/save_stages.py f48b994 tests/ir/version1/stages.tar.xz

The compiler, the examples and the benchmark's kernels are those of the commit or the folder. The kernels below add the
ops and attributes that those lack. It needs no GPU, and the same input gives the same bytes.

The archive has a folder NAME/TARGET for each kernel. In it are the text after each step, as NUMBER-STEP.ir, unless an
earlier step has the same text, and the compiled kernel's asm.ttir, asm.ttgir and asm.ptx.
"""

from __future__ import annotations

import argparse
import io
import lzma
import os
import runpy
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

import minitri
import minitri.language as tl
from minitri import settings
from minitri.explain import Explanation, recording
from minitri.runtime.kernel import find_kernel

ROOT = Path(__file__).resolve().parent.parent
SCRIPT = "scripts/save_stages.py"
TARGETS = ("sm_80", "sm_90a")


@minitri.jit
def square(pitch: tl.tensor) -> tl.tensor:
    return tl.arange(0, 64)[:, None] * pitch + tl.arange(0, 64)[None, :]


@minitri.jit
def tiles_from_a_counter(a: tl.tensor, b: tl.tensor, out: tl.tensor, counter: tl.tensor, tiles: tl.tensor) -> None:
    tile = tl.atomic_add(counter, 1)
    while tile < tiles:
        acc = tl.zeros((64, 64), tl.float32)
        for k in range(0, 192, 64):
            acc += tl.dot(tl.load(a + tile * 64 * 192 + k + square(192)), tl.load(b + k * 64 + square(64)))
        tl.store(out + tile * 4096 + square(64), acc)
        tile = tl.atomic_add(counter, 1)


@minitri.jit
def either_matrix(a: tl.tensor, other: tl.tensor, b: tl.tensor, out: tl.tensor, depth: tl.tensor) -> None:
    """One tensor map serves both matrices."""
    if tl.program_id(0) == 1:
        a = other
    acc = tl.zeros((64, 64), tl.float32)
    for k in range(0, depth, 64):
        acc += tl.dot(tl.load(a + k + square(depth)), tl.load(b + k * 64 + square(64)))
    tl.store(out + tl.program_id(0) * 4096 + square(64), acc)


@minitri.jit
def doubled_operand(a: tl.tensor, b: tl.tensor, out: tl.tensor, depth: tl.tensor) -> None:
    """The consumers read a tile into registers before they hand its slot back."""
    acc = tl.zeros((64, 64), tl.float32)
    for k in range(0, depth, 64):
        acc += tl.dot(tl.load(a + k + square(depth)) * 2, tl.load(b + k * 64 + square(64)))
    tl.store(out + square(64), acc)


@minitri.jit
def precisions(a: tl.tensor, b: tl.tensor, out: tl.tensor) -> None:
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    left = tl.load(a + at)
    right = tl.load(b + at)
    tl.store(out + at, tl.dot(left, right, input_precision="ieee"))
    tl.store(out + 256 + at, tl.dot(left, right.T, input_precision="tf32"))


@minitri.jit
def eight_bit_dot(a: tl.tensor, b: tl.tensor, out: tl.tensor) -> None:
    acc = tl.dot(tl.load(a + square(64)), tl.load(b + square(64)).T, max_num_imprecise_acc=32)
    tl.store(out + square(64), acc)


@minitri.jit
def recurrence(x: tl.tensor, out: tl.tensor, steps: tl.tensor) -> None:
    at = tl.arange(0, 32)
    state = tl.zeros((32,), tl.float32)
    for step in range(steps):
        state = tl.load(x + step * 33 + at).to(tl.float32) - state
        tl.store(out + step * 32 + at, state)


@minitri.jit
def control(x: tl.tensor, out: tl.tensor, n: tl.tensor) -> None:
    at = tl.arange(0, 128)
    total = tl.zeros((128,), tl.int32)
    for row in tl.range(n, loop_unroll_factor=2, disable_licm=True):
        total += tl.load(x + row * 128 + at)
    for row in tl.range(n - 1, -1, -2, num_stages=2, flatten=True, disallow_acc_multi_buffer=True):
        total = 2 * total + row
    for row in tl.range(n, warp_specialize=True):
        if row % 2 == 0:
            total += row
        else:
            total ^= at
    left = n
    while tl.condition(left > 0, disable_licm=True):
        total += left
        left //= 2
    tl.store(out + at, total)


@minitri.jit
def lookups(x: tl.tensor, indices: tl.tensor, gathered: tl.tensor, counts: tl.tensor) -> None:
    at = tl.arange(0, 256)
    chosen = tl.load(indices + at)
    tl.store(gathered + at, tl.gather(tl.load(x + tl.arange(0, 64)), chosen, 0))
    tl.store(counts + tl.arange(0, 64), tl.histogram(chosen, 64, mask=at < 200))


@minitri.jit
def collectives(x: tl.tensor, scans: tl.tensor, rows: tl.tensor) -> None:
    r = tl.arange(0, 16)
    at = r[:, None] * 64 + tl.arange(0, 64)[None, :]
    block = tl.load(x + at)
    tl.store(scans + at, tl.cumsum(block, 0))
    tl.store(scans + 1024 + at, tl.cumsum(block, 1, reverse=True))
    tl.store(rows + r, tl.sum(block, 1))
    tl.store(rows + 16 + r, tl.argmax(block, 1))


@minitri.jit
def atomics(x: tl.tensor, cells: tl.tensor, old: tl.tensor) -> None:
    at = tl.arange(0, 256)
    value = tl.load(x + at)
    tl.store(old + at, tl.atomic_add(cells + at, value))
    tl.atomic_min(cells + 256 + at, value, sem="relaxed", scope="cta")
    tl.atomic_max(cells + 512 + at, value, sem="release", scope="sys")
    tl.atomic_and(cells + 768 + at, value, mask=at < 100, sem="acquire")
    tl.atomic_or(cells + 1024 + at, value)
    tl.atomic_xor(cells + 1280 + at, value)
    tl.atomic_xchg(cells + 1536 + at, value)
    tl.atomic_cas(cells + 1792 + at, value, value + 10)


@minitri.jit
def distance(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if a > b:
        return a - b
    return b - a


@minitri.jit
def integers(x: tl.tensor, y: tl.tensor, out: tl.tensor) -> None:
    at = tl.arange(0, 128)
    a = tl.load(x + at)
    b = tl.load(y + at)
    tl.store(out + at, a // b)
    tl.store(out + 128 + at, a % b)
    tl.store(out + 256 + at, (a << 3 | b) ^ (a >> 2 & b))
    tl.store(out + 384 + at, tl.umulhi(a.to(tl.uint32), b.to(tl.uint32)))
    tl.store(out + 512 + at, tl.where(a <= b, tl.abs(a), tl.minimum(a, 7)))
    tl.store(out + 640 + at, (a == b) + 2 * (a != 3) + 4 * (a >= b))
    tl.store(out + 768 + at, tl.map_elementwise(distance, a, b))


@minitri.jit
def floats(x: tl.tensor, y: tl.tensor, out: tl.tensor) -> None:
    at = tl.arange(0, 128)
    a = tl.load(x + at)
    b = tl.load(y + at)
    some = tl.where(a > 0, a, float("nan"))
    tl.store(out + at, tl.fma(a, b, a))
    tl.store(out + 128 + at, tl.maximum(some, b, propagate_nan=tl.PropagateNan.ALL))
    tl.store(out + 256 + at, tl.minimum(some, b))
    tl.store(out + 384 + at, a.to(tl.bfloat16, fp_downcast_rounding="rtz"))
    tl.store(out + 512 + at, (a.to(tl.int32, bitcast=True) & 0x7FFFFFFF).to(tl.float32, bitcast=True))
    tl.store(out + 640 + at, a.to(tl.float64) / b.to(tl.float64))
    tl.store(out + 768 + at, a * b + b)


@minitri.jit
def accesses(x: tl.tensor, out: tl.tensor, n: tl.tensor, width: tl.tensor) -> None:
    at = tl.arange(0, 512)
    tl.assume(n > 0)
    tl.store(out + at, tl.load(x + at, at < n, -1.0, cache_modifier=".cg"), at < n + 2, cache_modifier=".cs")
    tl.store(out + 512 + at, tl.load(x + at // 4, eviction_policy="evict_last"), eviction_policy="evict_first")
    tl.debug_barrier()
    tl.store(out + 1024 + at, tl.load(x + at, volatile=True))
    wrapped = tl.max_contiguous(tl.multiple_of(at % width, 4), 4)
    tl.store(out + 1536 + at, tl.load(x + wrapped) + tl.load(x + tl.max_constancy(at // width, 4)))
    tl.store(out + 2048 + at, tl.load(x + (3 * (at % width)).to(tl.int64)))
    tl.store(out + tl.arange(2560, 3072), tl.load(x + (2 * width - 16 + at) % width))


@minitri.jit
def shapes(x: tl.tensor, out: tl.tensor) -> None:
    at = tl.arange(0, 1024)
    even, odd = tl.split(tl.load(x + at).reshape(16, 32, 2))
    tl.store(out + at, tl.join(odd, even).permute(1, 2, 0).reshape(1024))


@minitri.jit
def assembly(x: tl.tensor, small: tl.tensor, out: tl.tensor, flipped: tl.tensor) -> None:
    at = tl.arange(0, 512)
    value = tl.load(x + at)
    value = tl.inline_asm_elementwise("sub.s32 $0, $1, $2;", "=r,r,r", [value, at], tl.int32, True, 1)
    tl.store(out + at, tl.inline_asm_elementwise("shl.b32 $0, $1, 1;", "=r,r", [value], tl.int32, False, 1))
    text: tl.constexpr = "prmt.b32 $0, $1, 0, 0x0123;"
    tl.store(flipped + at, tl.inline_asm_elementwise(text, "=r,r", [tl.load(small + at)], tl.int8, True, 4))


@minitri.jit
def debugging(x: tl.tensor, out: tl.tensor) -> None:
    at = tl.arange(0, 2)
    value = tl.load(x + at)
    tl.device_assert(value > 0, "the values must be positive")
    tl.device_print("decimal", value)
    tl.device_print("hexadecimal", value, hex=True)
    tl.store(out + at, value + 1)


def further_kernels() -> Iterator[tuple[str, Explanation]]:
    """The test's integers must be multiples of the same powers of two as these, and keep the same assumptions."""
    bench = runpy.run_path("bench/kernels.py")
    dtypes = (np.float16, np.float32, ml_dtypes.float8_e5m2, np.int8, np.uint8, np.int32)
    f16, f32, f8, i8, u8, i32 = map(np.dtype, dtypes)

    def case(name: str, kernel: Any, programs: int, *arguments: Any, **options: Any) -> tuple[str, Explanation]:
        values = [np.zeros(1 << 16, each) if isinstance(each, np.dtype) else each for each in arguments]
        return name, kernel.explain(*values, grid=(programs,), **options)

    matmul = (bench["matmul"], 8, f16, f16, f32, 200, 80, 136, 80, 1, 64, 64, 32)
    yield case("matmul_pipelined", *matmul, disable="specialize")
    if settings.arch() == "sm_90a":
        wide = (bench["matmul"], 2, f16, f16, f32, 128, 512, 136, 512, 1, 128, 256, 32)
        yield case("matmul_persistent", *matmul)
        yield case("matmul_copying_producer", *matmul, disable="tma")
        yield case("matmul_multicast", *wide)
        yield case("either_matrix", either_matrix, 2, f16, f16, f16, f32, 192)
        yield case("doubled_operand", doubled_operand, 1, f16, f16, f32, 128)
    yield case("tiles_from_a_counter", tiles_from_a_counter, 2, f16, f16, f32, i32, 3)
    yield case("matmul_int4", bench["matmul_int4"], 1, f16, u8, f16, f32, 16, 64, 256, 16, 64, 64)
    yield case("cross_entropy", bench["cross_entropy"], 2, f32, i32, f32, 700, 256)
    yield case("precisions", precisions, 1, f32, f32, f32)
    yield case("eight_bit_dot", eight_bit_dot, 1, f8, f8, f32)
    yield case("recurrence", recurrence, 1, f16, f32, 11)
    yield case("control", control, 1, i32, i32, 5)
    yield case("lookups", lookups, 1, f32, i32, f32, i32)
    yield case("collectives", collectives, 1, i32, i32, i32)
    yield case("atomics", atomics, 1, i32, i32, i32, launch_cooperative_grid=True)
    yield case("integers", integers, 1, i32, i32, i32, maxnreg=64)
    yield case("floats", floats, 1, f32, f32, f32, enable_fp_fusion=False)
    yield case("accesses", accesses, 1, f32, f32, 301, 48)
    yield case("shapes", shapes, 1, f16, f16, launch_pdl=True)
    yield case("assembly", assembly, 1, i32, i8, i32, i8)
    yield case("debugging", debugging, 1, i32, i32, debug=True)


def examples() -> Iterator[tuple[str, Explanation]]:
    for path in sorted(Path("examples").glob("*.py")):
        with recording() as explanations:
            runpy.run_path(path.as_posix(), run_name="__main__")
        yield from ((f"examples.{path.stem}.{each.name}", each) for each in explanations)


def stages(explanation: Explanation) -> dict[str, str]:
    """The texts by their file names."""
    if explanation.error:
        raise explanation.error
    names: dict[str, str] = {}
    for number, step in enumerate(explanation.passes):
        names.setdefault(step.ir, f"{number:02}-{step.name.replace(' ', '-')}.ir")
    asm = find_kernel(explanation.request).asm
    steps = {name: text for text, name in names.items()}
    return steps | {f"asm.{stage}": asm[stage] for stage in ("ttir", "ttgir", "ptx")}


def write_archive(path: str) -> None:
    """Runs in the copy of the earlier project, with its compiler."""
    project = Path.cwd()
    if not Path(minitri.__file__).is_relative_to(project):
        raise RuntimeError(f"minitri came from {minitri.__file__}, and not from {project}")
    files: dict[str, bytes] = {}
    for target in TARGETS:
        with settings.override(arch=target):
            for kernel, explanation in (*examples(), *further_kernels()):
                for stage, text in stages(explanation).items():
                    if (name := f"{kernel}/{target}/{stage}") in files:
                        raise RuntimeError(f"two kernels are both called {kernel}")
                    files[name] = text.replace(f"{project}{os.sep}", "").encode()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, data in sorted(files.items()):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    size = Path(path).write_bytes(lzma.compress(packed.getvalue(), preset=6 | lzma.PRESET_EXTREME))
    print(f"Saved {len(files)} stages in {size} bytes.")


def copy_project(source: str, project: Path) -> None:
    folders = ("minitri", "examples", "bench")
    if Path(source, "minitri").is_dir():
        for folder in folders:
            shutil.copytree(Path(source, folder), project / folder, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        tree = subprocess.run(["git", "-C", ROOT, "archive", source, *folders], stdout=subprocess.PIPE, check=True)
        subprocess.run(["tar", "-xC", project], input=tree.stdout, check=True)
    (project / SCRIPT).parent.mkdir()
    shutil.copy(__file__, project / SCRIPT)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", metavar="COMMIT_OR_FOLDER", help="the project whose compiler writes the stages")
    parser.add_argument("archive", metavar="ARCHIVE", type=Path, help="the .tar.xz file to write")
    options = parser.parse_args()
    # Run by a relative path, a file has that path in its kernels' locations and in the bytes of their assertions.
    worker = f"import runpy, sys; runpy.run_path({SCRIPT!r})['write_archive'](sys.argv[1])"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("MINITRI_", "TRITON_"))}
    environment |= {"MINITRI_BACKEND": "sim", "MINITRI_CACHE_MEGABYTES": "0", "PYTHONHASHSEED": "0"}
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch).resolve()
        environment["PYTHONPATH"] = str(project)
        try:
            copy_project(options.source, project)
            command = [sys.executable, "-c", worker, options.archive.resolve()]
            subprocess.run(command, cwd=project, env=environment, check=True)
        except subprocess.CalledProcessError as error:  # the command has said why
            return error.returncode
    return 0


if __name__ == "__main__":
    sys.exit(main())
