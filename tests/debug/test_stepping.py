"""What a tracer sees of a kernel, against what it sees when Python itself runs the same text on plain integers."""

import sys
import threading
import types

import numpy as np
import pytest
from lang.building import define, kernel_of

import minitri
from minitri import settings

pytestmark = [pytest.mark.simulator, pytest.mark.usefixtures("interpreting")]

SOURCE = """
@minitri.jit
def halve(x, limit=2):
    '''A docstring is no line.'''
    if x < limit:
        return x
    return x // 2

@minitri.jit
def kernel(n):
    total = 0
    for i in range(n):
        if i == 1:
            continue
        elif i == 5:
            break
        total += halve(i) + halve(total)
    for k in tl.static_range(2):
        total += k; n += k
    for j in range(2): total += j
    while total > 3:
        total = halve(total)
        if total == 6:
            return
    while (n := n - 3) > 0:
        pass
    total += 1
"""


def traced(run, names=("kernel", "halve")):
    """Each event in the named functions: its kind, its place, the caller's line, the variables and any result."""
    events = []
    others = []

    def tracer(frame, event, result):
        if frame.f_code.co_name not in names:
            others.extend([frame.f_code.co_name] * bool(events and events[-1][:2] != ("return", "kernel")))
            return None
        variables = {name: int(value) for name, value in frame.f_locals.items() if name not in ("i", "j", "k")}
        caller = frame.f_back.f_lineno if frame.f_code.co_name != "kernel" else None
        events.append((event, frame.f_code.co_name, frame.f_lineno, caller, variables, result and int(result)))
        return tracer

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        run()
    finally:
        sys.settrace(before)
    assert not others, "the debugger's own code was traced"
    return events


@pytest.mark.parametrize("n", [0, 3, 5, 9])
def test_a_tracer_sees_what_it_would_in_python(n):
    plain = define(SOURCE, minitri=types.SimpleNamespace(jit=lambda f: f), tl=types.SimpleNamespace(static_range=range))
    kernel = define(SOURCE)["kernel"]
    assert traced(lambda: kernel[(1,)](n)) == traced(lambda: plain["kernel"](n))


def test_only_the_chosen_program_is_seen_and_prints(capsys):
    kernel = kernel_of("", "x = tl.program_id(0)\ny = tl.program_id(1)\nprint(x, y)")
    with settings.override(debug_program="2,1"):
        events = traced(kernel[(3, 3)])
    assert [each[0] for each in events] == ["call", "line", "line", "line", "return"]
    assert events[-1][4] == {"x": 2, "y": 1}
    assert capsys.readouterr().out == "2 1\n"


def test_a_program_that_the_grid_lacks_is_reported(capsys):
    with settings.override(debug_program="4"):
        kernel_of("", "breakpoint()")[(4,)]()
    assert "is (4, 1, 1), which has no program (4, 0, 0)" in capsys.readouterr().err


def test_breakpoint_calls_pythons_hook_from_the_kernels_frame(monkeypatch):
    seen = []

    def hook():
        frame = sys._getframe(1)
        seen.append((frame.f_code.co_name, frame.f_lineno, int(frame.f_locals["x"]), frame.f_back.f_lineno))

    monkeypatch.setattr(sys, "breakpointhook", hook)
    text = """
        @minitri.jit
        def helper(x):
            if x % 2:
                breakpoint()

        @minitri.jit
        def kernel():
            helper(tl.program_id(0))
            helper(tl.program_id(0) + 11)
    """
    define(text)["kernel"][(2,)]()
    assert seen == [("helper", 4, 11, 9), ("helper", 4, 1, 8)]


def test_set_trace_stops_as_breakpoint_does(monkeypatch):
    lines = []

    def set_trace():
        lines.append(sys._getframe(1).f_lineno)

    set_trace.__module__ = "pdb"
    monkeypatch.setattr("pdb.set_trace", set_trace)
    kernel_of("", "import pdb\npdb.set_trace()")[(2,)]()
    assert lines == [4, 4]


def test_an_assignment_at_the_prompt_is_undone_aloud(monkeypatch, capsys):
    monkeypatch.setattr(sys, "breakpointhook", lambda: sys._getframe(1).f_locals.update({"x": 9, "scratch": 1}))
    kernel_of("", "x = 3\nbreakpoint()\nprint(x)")[(1,)]()
    assert capsys.readouterr() == ("3\n", "minitri: the kernel does not see the new value of `x`, so it is undone\n")


def test_a_kernel_can_be_launched_while_another_is_stopped(monkeypatch):
    inner = kernel_of("out", "tl.store(out, 5)")
    out = np.zeros(2, np.int32)
    monkeypatch.setattr(sys, "breakpointhook", lambda: inner[(1,)](out))
    kernel_of("out", "breakpoint()\ntl.store(out + 1, tl.load(out) + 1)")[(1,)](out)
    assert out.tolist() == [5, 6]


def test_threads_have_their_own_frames():
    kernel = define(SOURCE)["kernel"]
    expected = {n: traced(lambda n=n: kernel[(3,)](n)) for n in (5, 9)}
    found = {}
    threads = [threading.Thread(target=lambda n=n: found.update({n: traced(lambda: kernel[(3,)](n))})) for n in (5, 9)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == expected


def test_tracing_works_again_after_an_interrupt():
    def interrupt(text):
        raise KeyboardInterrupt

    kernel = kernel_of("out: tl.constexpr", "print('a', file=out)")
    with pytest.raises(KeyboardInterrupt) as raised:
        kernel[(1,)](types.SimpleNamespace(write=interrupt))
    assert raised.traceback[-1].name == "kernel"
    assert [each[0] for each in traced(kernel_of("", "pass")[(1,)])] == ["call", "line", "return"]


def test_a_compiled_kernel_says_how_to_stop_in_it():
    kernel = kernel_of("", "breakpoint()")
    assert "entry kernel" in kernel.warmup(grid=(1,)).asm["ptx"]
    minitri.knobs.runtime.interpret = False
    with pytest.raises(minitri.CompilationError, match="minitri debug"):
        kernel[(1,)]()
