"""Times the autotuning of a matmul over 16 configurations, under Triton and minitri: cold, and in a second process.

python bench/tuning.py
"""

import argparse
import importlib
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compilers import load_kernels


def tune(compiler, folder, size=4096):
    """Seconds to the end of the first launch, leaving out each compiler's start-up."""
    import torch

    module, kernels = importlib.import_module(compiler), load_kernels(compiler, Path(folder))
    a, b, c = (torch.randn(size, size, device="cuda", dtype=torch.float16) for _ in range(3))
    kernels.add[(1,)](c, c, c, 1024, BLOCK=1024)
    tiles = (128, 256, 8), (128, 128, 4), (128, 64, 4), (64, 128, 4)
    configs = [
        module.Config({"BM": bm, "BN": bn, "BK": bk}, num_warps=warps, num_stages=stages)
        for (bm, bn, warps), bk, stages in itertools.product(tiles, (32, 64), (3, 4))
    ]
    tuned = module.autotune(configs, key=["M", "N", "K"])(kernels.matmul)
    torch.cuda.synchronize()
    start = time.perf_counter()
    tuned[lambda meta: (size // meta["BM"] * (size // meta["BN"]),)](a, b, c, size, size, size, *b.stride())
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    torch.testing.assert_close(c, a @ b, atol=0.25, rtol=1e-2)
    print(seconds, tuned.best_config)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--here", nargs=2, metavar=("COMPILER", "FOLDER"), help="tune once, in this process")
    if here := parser.parse_args().here:
        return tune(*here)
    cold = {}
    for compiler in ("triton", "minitri"):
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {f"{compiler.upper()}_CACHE_DIR": os.path.join(folder, "cache")}
            for turn in ("cold", "second process"):
                command = [sys.executable, __file__, "--here", compiler, folder]
                seconds, choice = subprocess.check_output(command, env=environment, text=True).split(maxsplit=1)
                cold.setdefault(compiler, float(seconds))
                print(f"{compiler:8} {turn:15} {float(seconds):6.2f} s  {choice.strip()}", flush=True)
    print(f"A cold tune takes {cold['minitri'] / cold['triton']:.2f}x Triton's time, on {os.cpu_count()} cores.")


if __name__ == "__main__":
    main()
