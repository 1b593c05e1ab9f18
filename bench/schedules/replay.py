"""Times recorded launches on a GPU: the planner's schedule of each, and other schedules if they are asked for.

    python -m bench.schedules.replay FOLDER OUT.jsonl [--neighbours] [--options JSON ...] [--only PATTERN ...]

FOLDER is what `bench/field/run.py --record` made. Each line of OUT is one launch under one set of options. Processes
compile side by side, and one at a time uses the GPU. Results are not checked, since the arrays are only samples.
"""

from __future__ import annotations

import argparse
import faulthandler
import fnmatch
import functools
import json
import multiprocessing
import os
import queue
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock

from bench.schedules import launches
from minitri.driver.backend import current_device
from minitri.errors import OutOfResources, PTXASError
from minitri.ir.kinds import to_literal
from minitri.ir.schedule import Schedule
from minitri.runtime.kernel import CompiledKernel
from minitri.schedule.neighbours import neighbours
from minitri.target import REGISTERS, registers_at_launch

Options = dict[str, Any]
_EVICTION_BYTES = 160 << 20
_RUNS = 5
_LONGEST_HOLD_S = 15


def nearby(kernel: CompiledKernel) -> Iterator[Options]:
    if kernel.request.build().options.by_hand:
        return
    yield from ({"schedule": to_literal(each)} for each in neighbours(Schedule(), kernel.schedule))
    threads = kernel.program.threads
    if 4 * threads <= 1024 and not kernel.schedule.producer:
        yield {"schedule": {"warps": threads // 8}}
    if kernel.n_regs > 40 and not kernel.schedule.producer:
        blocks = REGISTERS // (threads * (-kernel.n_regs // 8 * -8))
        bounds = {registers_at_launch(threads, count) for count in (blocks - 1, blocks + 1, 3 * blocks // 2) if count}
        yield from ({"maxnreg": min(bound, 255)} for bound in sorted(bounds) if bound >= 32)


def candidates(launch: launches.Launch, asked: argparse.Namespace) -> list[tuple[Options, CompiledKernel]]:
    first = launch.compile()
    found = {first.assembly.cubin: ({}, first)}
    for options in [*asked.options, *(nearby(first) if asked.neighbours else ())]:
        try:
            kernel = launch.compile(**options)
            found.setdefault(kernel.assembly.cubin, (options, kernel))
        except (OutOfResources, PTXASError):
            pass
    return list(found.values())


@functools.cache
def _eviction_buffer() -> int:
    return current_device().allocate(_EVICTION_BYTES)


def microseconds(launch: launches.Launch, kernel: CompiledKernel, given: launches.Arguments) -> float:
    """The median, with a cold L2 cache. Integers that the kernel updates, such as locks, are put back each time."""
    device = given.device
    updated = set(kernel.program.read) & set(kernel.program.written)
    integers = [given.arrays[at] for at in updated if launch.types[at].startswith(("*i", "*u"))]
    places = {array.extent[0] for array in integers if array.extent}

    def prepare() -> None:
        for extent, place in given.places.items():
            if place in places:
                given.fill(extent)
        device.clear(_eviction_buffer(), _EVICTION_BYTES, 0)
        device.clear(_eviction_buffer(), _EVICTION_BYTES, 0)  # so that the host is ahead, and its time does not count

    def run() -> None:
        kernel.launch(device, launch.grid, 0, given.values, given.arrays)

    return 1e3 * statistics.median(device.time([run] * (_RUNS + 1), prepare, 0)[1:])


def work(waiting: Any, asked: argparse.Namespace) -> None:
    """A kernel's fault ends the process, since it spoils the CUDA context."""
    device = current_device()
    lock = FileLock(f"{asked.out}.lock")
    while True:
        try:
            launch = waiting.get_nowait()
        except queue.Empty:
            return
        name = f"{launch.workload}/{launch.stem.name}"
        try:
            compiled = candidates(launch, asked)
            with lock, launches.arguments(launch, device) as given, asked.out.open("a") as out:
                faulthandler.dump_traceback_later(_LONGEST_HOLD_S, exit=True)
                for options, kernel in compiled:
                    row = {"launch": name, "options": options, "us": microseconds(launch, kernel, given)}
                    row |= {"schedule": to_literal(kernel.schedule), "threads": kernel.program.threads}
                    row |= {"shared": kernel.program.shared, "registers": kernel.n_regs, "spills": kernel.n_spills}
                    row |= {"gpu": device.properties.name}
                    row |= {"ir": kernel.lowered.gpu_ir, "ptxas": kernel.assembly.log} if asked.texts else {}
                    print(json.dumps(row), file=out, flush=True)
                faulthandler.cancel_dump_traceback_later()
        except Exception as error:
            print(name, repr(error)[:300], flush=True)
            os._exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("folder", type=Path)
    add("out", type=Path)
    add("--only", nargs="+", default=["*"], help="patterns of WORKLOAD/STEM")
    add("--neighbours", action="store_true", help="time the schedules and bounds on registers that are one step away")
    add("--options", nargs="+", type=json.loads, default=[], help="""a launch's options, such as '{"num_warps": 8}'""")
    add("--texts", action="store_true", help="keep the final IR and ptxas's report of each")
    add("--jobs", type=int, default=os.cpu_count())
    add("--deadline", type=float, default=3600, help="seconds")
    asked = parser.parse_args()
    end = time.monotonic() + asked.deadline
    recorded = {f"{each.workload}/{each.stem.name}": each for each in launches.load(asked.folder)}
    chosen = dict.fromkeys(name for pattern in asked.only for name in fnmatch.filter(recorded, pattern))
    with multiprocessing.Manager() as manager:
        waiting = manager.Queue()
        for name in chosen:
            waiting.put(recorded[name])
        running: list[multiprocessing.Process] = []
        while (running or not waiting.empty()) and time.monotonic() < end:
            if len(running) < asked.jobs and not waiting.empty():
                running.append(multiprocessing.Process(target=work, args=(waiting, asked), daemon=True))
                running[-1].start()
            time.sleep(0.05)
            running = [each for each in running if each.is_alive()]
        print(f"{len(chosen)} launches, of which {waiting.qsize() + len(running)} were not finished")


if __name__ == "__main__":
    main()
