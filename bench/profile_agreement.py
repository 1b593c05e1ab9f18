"""Compares the counts of `minitri check --profile` with Nsight Compute's, on the same PTX.

python bench/profile_agreement.py        needs a Hopper GPU and `ncu`; without `ncu` it shows minitri's counts alone
"""

import csv
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import minitri
import minitri.language as tl
from minitri.check import checking


@minitri.jit
def strided(x_ptr, out_ptr, stride, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at * stride))


@minitri.jit
def shuffled(x_ptr, index_ptr, out_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.gather(tl.load(x_ptr + at), tl.load(index_ptr + at), 0))


@minitri.jit
def product(a_ptr, b_ptr, c_ptr, N, K, TILE: tl.constexpr, DEPTH: tl.constexpr):
    m, n = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for done in range(0, K, DEPTH):
        k = done + tl.arange(0, DEPTH)
        total = tl.dot(tl.load(a_ptr + m[:, None] * K + k), tl.load(b_ptr + k[:, None] * N + n), total)
    tl.store(c_ptr + m[:, None] * N + n, total.to(tl.float16))


def launches():
    """Launches each case, and then gives its name and its compiled kernel."""
    random, count = np.random.default_rng(0), 16 * 1024
    x, out = minitri.to_device(random.random(3 * count, np.float32)), minitri.empty(count)
    yield "strided load", strided[(16,)](x, out, 3, 1024)
    anywhere = minitri.to_device(random.integers(0, 1024, count, np.int32))
    yield "random gather", shuffled[(16,)](x, anywhere, out, 1024)
    wide, wide_out = minitri.to_device(random.random(count)), minitri.empty(count, np.float64)
    anywhere = minitri.to_device(random.integers(0, 1024, count, np.int32))
    yield "gather, float64", shuffled[(16,)](wide, anywhere, wide_out, 1024)
    pairs = minitri.to_device(random.integers(0, 128, 1024, np.int32).repeat(2))
    yield "gather, in pairs", shuffled[(16,)](wide, pairs, wide_out, 128)
    a, b = (minitri.to_device(random.random((256, 256)).astype(np.float16)) for _ in range(2))
    arguments = a, b, minitri.empty_like(a), 256, 256, 128, 64
    yield "matmul, wgmma", product[2, 2](*arguments, num_warps=8)
    yield "matmul, mma.sync", product[2, 2](*arguments, num_warps=8, disable="wgmma,tma,specialize")


# For each count, the metrics whose sum should equal it.
METRICS = {
    "load_requests": ["l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum"],
    "load_sectors": ["l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"],
    "store_requests": ["l1tex__t_requests_pipe_lsu_mem_global_op_st.sum"],
    "store_sectors": ["l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum"],
    "loaded": [
        "smsp__sass_data_bytes_mem_global_op_ld.sum",
        "smsp__sass_data_bytes_mem_global_op_ldgsts.sum",
        "l1tex__m_xbar2l1tex_read_bytes_mem_global_op_tma_ld.sum",
    ],
    "stored": [
        "smsp__sass_data_bytes_mem_global_op_st.sum",
        "l1tex__m_l1tex2xbar_write_bytes_mem_global_op_tma_st.sum",
    ],
    "wavefronts": [
        "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum",
        "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum",
    ],
    "conflicts": [
        "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum",
        "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_st.sum",
    ],
    "flops": ["sm__inst_executed_pipe_tensor_op_hmma.sum"],  # a warp's instructions, to be multiplied by their size
}
# Shown on their own. They count as ncu's source view does, with the shared side of cp.async and wgmma.
BACKGROUND = ["memory_l1_wavefronts_shared", "memory_l1_wavefronts_shared_ideal"]


def simulate():
    with checking(profile=True) as checker:
        kernels = dict(launches())
    return dict(zip(kernels, zip(kernels.values(), checker.profiles.values(), strict=True), strict=True))


def measure(ncu, metrics):
    """A dictionary of metrics for each launch. Those that this ncu refuses are dropped, with its complaint shown."""
    options = ["--csv", "--print-units", "base", "--clock-control", "none", "--metrics", ",".join(metrics)]
    command, environment = (
        [ncu, *options, sys.executable, __file__, "--launch"],
        {**os.environ, "MINITRI_BACKEND": "cuda"},
    )
    try:
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=45)
    except subprocess.TimeoutExpired as error:
        print(f"ncu did not finish:\n{error.stdout}\n{error.stderr}")
        return []
    lines, found = done.stdout.splitlines(), {}
    for row in csv.DictReader(line for line in lines if line.startswith('"')):
        found.setdefault(row["ID"], {})[row["Metric Name"]] = row["Metric Value"].replace(",", "")
    said = "\n".join([*(line for line in lines if not line.startswith('"')), done.stderr])
    print(f"ncu ended with status {done.returncode}:\n{said}", flush=True)
    accepted = [name for name in metrics if name.removesuffix(".sum") not in said.replace("\\", "")]
    return measure(ncu, accepted) if not found and 0 < len(accepted) < len(metrics) else list(found.values())


def flops_per_warp(kernel):
    """Of the kernel's one shape of matrix instruction. Each warp takes 16 rows, of a wgmma too."""
    shape = re.search(r"mma\S*\.m\d+n(\d+)k(\d+)", kernel.asm["ptx"])
    return 2 * 16 * int(shape[1]) * int(shape[2]) if shape else 0


def number(text):
    try:
        return round(float(text.split()[0]))
    except (ValueError, IndexError):
        return None


def main():
    profiles, ncu = simulate(), shutil.which("ncu")
    for _, profile in profiles.values():
        print(profile, end="\n\n", flush=True)
    if ncu:
        print(subprocess.run([ncu, "--version"], capture_output=True, text=True).stdout)
    measured = measure(ncu, [*(name for names in METRICS.values() for name in names), *BACKGROUND]) if ncu else []
    for (case, (kernel, profile)), values in zip(profiles.items(), measured or [{}] * len(profiles)):
        print(f"\n{case:18}{'minitri':>12}{'ncu':>12}")
        for count, names in METRICS.items():
            parts = [number(values.get(name, "")) for name in names]
            scale = flops_per_warp(kernel) if count == "flops" else 1
            total = scale * sum(filter(None, parts)) if any(part is not None for part in parts) else "n/a"
            terms = " + ".join("n/a" if part is None else str(part) for part in parts) if values and parts[1:] else ""
            print(f"  {count:16}{getattr(profile.total, count):>12}{total:>12}  {terms}".rstrip())
        for name in BACKGROUND if values else ():
            print(f"  {name}: {values.get(name, 'n/a')}")
    return 0 if len(measured) == len(profiles) else 1


if __name__ == "__main__":
    if sys.argv[1:] == ["--launch"]:
        from minitri.driver.backend import current_device

        print("launched", ", ".join(dict(launches())), "on", current_device().properties.name)
        minitri.synchronize()
    else:
        sys.exit(main())
