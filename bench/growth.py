"""Measures how the compiler's own time and memory grow with a kernel, and prints a table in Markdown.

    python -m bench.growth

It needs no GPU. ptxas is not run. A time is the least of five, on the thread's own clock.
"""

import gc
import time
import tracemalloc

import numpy as np

import minitri
import minitri.language as tl
from minitri import settings


def arithmetic(x_ptr, y_ptr, STEPS: tl.constexpr, BLOCK: tl.constexpr):
    at = x_ptr + tl.arange(0, BLOCK)
    x = tl.load(at)
    for step in tl.static_range(STEPS):
        x = x * x + step
    tl.store(at, x)


def updates(x_ptr, y_ptr, STEPS: tl.constexpr, BLOCK: tl.constexpr):
    at = x_ptr + tl.arange(0, BLOCK)
    for _ in tl.static_range(STEPS):
        tl.store(at, tl.load(at) * 2)
        at += BLOCK


def reductions(x_ptr, y_ptr, STEPS: tl.constexpr, BLOCK: tl.constexpr):
    at = x_ptr + tl.arange(0, BLOCK)
    x = tl.load(at)
    for _ in tl.static_range(STEPS):
        x = tl.cumsum(x - tl.sum(x))
    tl.store(at, x)


def branches(x_ptr, y_ptr, STEPS: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at)
    for step in tl.static_range(STEPS):
        if tl.program_id(0) > step:
            x = x * x + tl.load(x_ptr + step * BLOCK + at)
    tl.store(y_ptr + at, x)


def loops_of_dots(x_ptr, y_ptr, STEPS: tl.constexpr, BLOCK: tl.constexpr):
    rows, columns = tl.arange(0, 64), tl.arange(0, BLOCK // 64)
    square, wide = rows[:, None] * 64 + rows[None, :], rows[:, None] * (BLOCK // 64) + columns[None, :]
    for step in tl.static_range(STEPS):
        acc = tl.zeros(wide.shape, tl.float32)
        for k in range(tl.num_programs(1)):
            acc += tl.dot(tl.load(y_ptr + (k + step) * 4096 + square), tl.load(y_ptr + k * BLOCK + wide))
        tl.store(x_ptr + step * BLOCK + wide, acc)


STEPS = {arithmetic: 100, updates: 50, reductions: 20, branches: 30, loops_of_dots: 5}
BLOCK = 1024


def compile_afresh(function, steps, block):
    arrays = minitri.MockTensor(np.float32), minitri.MockTensor(np.float16)
    with settings.override(cache_megabytes=0):
        return minitri.jit(function).warmup(*arrays, steps, block, grid=(1,), arch="sm_90a")


def seconds_and_bytes(*arguments):
    times = []
    for _ in range(5):
        gc.collect()
        start = time.thread_time()
        compile_afresh(*arguments)
        times.append(time.thread_time() - start)
    tracemalloc.start()
    compile_afresh(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([min(times), peak])


def main():
    print("| Kernel | Steps | Seconds | 10x the steps: time | memory | 16x the elements: time | memory |")
    print("|---" * 7 + "|")
    for function, steps in STEPS.items():
        base = seconds_and_bytes(function, steps, BLOCK)
        longer, wider = seconds_and_bytes(function, 10 * steps, BLOCK), seconds_and_bytes(function, steps, 16 * BLOCK)
        ratios = " | ".join(f"{ratio:.1f}x" for ratio in (*longer / base, *wider / base))
        print(f"| {function.__name__.replace('_', ' ')} | {steps} | {base[0]:.2f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
