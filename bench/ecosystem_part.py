"""What the parts of `ecosystem.py` share. Each part is a program that runs the checks named on its command line.

A check is a generator. It yields a note once its results are right, and then, each time that it is resumed, a
dictionary of milliseconds. A part prints one record for each, and times only when asked to on its standard input.
"""

import collections
import contextlib
import json
import os
import sys
import time
import traceback
from pathlib import Path

import torch

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
MARK = "record: "


def pick(on_gpu, on_simulator):
    return on_gpu if ON_GPU else on_simulator


def relative_error(actual, expected):
    """The largest error among some tensors, each measured against its own largest element."""
    errors = []
    for one, other in zip(actual, expected, strict=True):
        assert one.shape == other.shape, (one.shape, other.shape)
        one, other = one.detach().double(), other.detach().double()
        errors.append(((one - other).abs().max() / other.abs().max().clamp(min=1e-30)).nan_to_num(torch.inf).item())
    return max(errors)


def require_close(actual, expected, tolerance):
    error = relative_error(actual, expected)
    assert error <= tolerance, f"the relative error is {error:.1e}, and may be {tolerance:.0e}"
    return error


class Stopwatch:
    """Times one call on the device, with a cold L2 cache and a host that is ahead."""

    def __init__(self):
        self.eviction, self.events = torch.zeros(32 << 20, dtype=torch.int32, device="cuda"), {}

    def time(self, name, function, *arguments):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(3_000_000)
        self.eviction.max()
        start.record()
        result = function(*arguments)
        end.record()
        self.events.setdefault(name, []).append((start, end))
        return result

    def medians(self):
        torch.cuda.synchronize()
        times = {name: sorted(start.elapsed_time(end) for start, end in pairs) for name, pairs in self.events.items()}
        return {name: each[len(each) // 2] for name, each in times.items()}


def kernel_times(function):
    """The microseconds that each kernel takes in one call, from torch's profiler."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        function()
        torch.cuda.synchronize()
    return {each.key[:90]: round(each.device_time_total / each.count, 1) for each in profile.key_averages()}


def processes_with_libtriton():
    """Of this process and its descendants: how many have Triton's native library mapped, and how many there are."""
    children = collections.defaultdict(list)
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # it may have just ended
            children[status.read_text().rpartition(")")[2].split()[1]].append(status.parent.name)
    family, loaded = [str(os.getpid())], []
    for process in family:
        family += children[process]
        with contextlib.suppress(OSError):
            loaded.append("libtriton" in Path("/proc", process, "maps").read_text())
    return sum(loaded), len(loaded)


def _record(**fields):
    print(MARK + json.dumps(fields), flush=True)


def _advance(name, check, field):
    start = time.perf_counter()
    try:
        result = next(check, None)
    except Exception as error:
        traceback.print_exc()
        lines = traceback.format_exception(error)
        _record(check=name, failure="".join(lines[-3:]).strip()[-700:])
        return False
    if result is not None:
        _record(check=name, seconds=round(time.perf_counter() - start, 1), **{field: result})
    return result is not None


def serve(checks):
    """Gives the exit status."""
    names = [name for name in sys.argv[1:] if name != "--timed"] or list(checks)
    torch.manual_seed(0)
    started = {name: checks[name]() for name in names}
    passed = {name: check for name, check in started.items() if _advance(name, check, "note")}
    _record(libtriton=processes_with_libtriton(), torch=torch.__version__, card=ON_GPU and torch.cuda.get_device_name())
    for request in sys.stdin if "--timed" in sys.argv else ():
        for name, check in passed.items():
            if request.strip() == "time":
                _advance(name, check, "times")
            else:
                _record(check=name, kernels=kernel_times(lambda check=check: next(check, None)))
        _record(finished=request.strip())
    return int(len(passed) < len(names))
