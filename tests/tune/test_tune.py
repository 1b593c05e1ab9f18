"""`minitri tune`, and the file that it writes. The kernels run, but their times are made up: tests time nothing."""

import json
import sys
import textwrap

import numpy as np
import pytest
from lang.building import kernel_of
from support.kernels import ROOT, load_module

import minitri
from minitri import LoopSchedule, Schedule, settings
from minitri.cli import main
from minitri.driver import backend
from minitri.runtime import tuning_file
from minitri.schedule.neighbours import neighbours
from minitri.tune import search

pytestmark = pytest.mark.usefixtures("warps_as_given")

KERNELS = """
import minitri
import minitri.language as tl

@minitri.jit
def bump(x_ptr, total_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < n) + 1
    tl.store(x_ptr + at, x, mask=at < n)
    tl.atomic_add(total_ptr, tl.sum(tl.where(at < n, x, 0)))

@minitri.jit
def chatter(x_ptr):
    tl.device_print("once")
"""
SCRIPT = """
import numpy as np
import minitri
from tuned_kernels import bump, chatter

def launch(n, place=minitri.to_device, **options):
    x, total = place(np.zeros(n, np.int32)), place(np.zeros(1, np.int32))
    for _ in range(3):
        bump[(minitri.cdiv(n, 256),)](x, total, n, BLOCK=256, **options)
    assert (np.asarray(x.numpy() if hasattr(x, "numpy") else x) == 3).all()
    assert (total.numpy() if hasattr(total, "numpy") else total)[0] == 6 * n
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "tuned_kernels.py").write_text(KERNELS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("minitri.cli.run.alias_triton", lambda: None)
    monkeypatch.setattr("sys.argv", [])
    monkeypatch.delitem(sys.modules, "tuned_kernels", raising=False)
    with settings.override(tuning=""):
        yield tmp_path


@pytest.fixture
def tune(folder, request, monkeypatch, capfd):
    """Runs the command on a GPU, or on the mock of one. `cost` gives a time for a number of warps."""
    if backend.uses_simulator():
        request.getfixturevalue("mock_gpu")

    def run(lines, cost=lambda warps: abs(warps - 1) + 1, *words, status=0):
        def milliseconds(trial, kernel):
            trial()
            trial()
            return cost(kernel.schedule.warps)

        monkeypatch.setattr(search, "milliseconds", milliseconds)
        (folder / "script.py").write_text(SCRIPT + textwrap.dedent(lines))
        assert main(["tune", "script.py", *words]) == status
        return "".join(capfd.readouterr())

    return run


def stored(folder):
    return json.loads((folder / tuning_file.NAME).read_text())["entries"]


def launched(folder, **options):
    """As a later run would, in which nothing is compiled yet."""
    settings.announce_change()
    x, total = np.zeros(300, np.int32), np.zeros(1, np.int32)
    compiled = load_module(folder / "tuned_kernels.py").bump[(2,)](x, total, 300, **{"BLOCK": 256} | options)
    assert (x == 1).all() and total[0] == 300
    return compiled


@pytest.mark.parametrize("place", ["minitri.to_device", "np.array"])
def test_the_program_gets_its_own_results_and_a_later_run_gets_the_schedule(tune, folder, place):
    output = tune(f"launch(1000, {place})")
    assert output.splitlines()[1].split() == ["bump", "3", "12.000", "3.000", "4.00x", "warps=1"]
    assert [entry["schedule"] for entry in stored(folder)] == [{"warps": 1}]
    compiled = launched(folder)
    assert compiled.metadata.threads == 32 and compiled.remarks[0].code == "tuned"


def test_it_climbs_past_the_first_neighbours(tune, folder):
    tune("launch(1000)", lambda warps: 100 / min(warps, 16))
    assert stored(folder)[0]["schedule"] == {"warps": 16}


def test_a_gain_within_the_noise_is_not_kept_and_replaces_an_earlier_entry(tune, folder):
    tune("launch(1000)")
    assert "the planner's" in tune("launch(1000)", lambda warps: 1 + warps / 1000)
    assert stored(folder) == []


def test_one_schedule_serves_all_sizes_and_the_longest_counts_most(tune, folder, monkeypatch):
    grids = []
    original = search._measure
    monkeypatch.setattr(
        search, "_measure", lambda launch, *rest: grids.append(launch.grid[0]) or original(launch, *rest)
    )
    tune("launch(200)\nlaunch(5000)", lambda warps: warps if grids[-1] == 1 else 100 + 10 * abs(warps - 8))
    assert [entry["schedule"] for entry in stored(folder)] == [{"warps": 8}]


def test_an_autotuners_winner_is_tuned_and_its_trials_are_not(tune, folder):
    tune("""
        configs = [minitri.Config({"BLOCK": size}) for size in (128, 256)]
        times = iter([2, 1])
        tuned = minitri.autotune(configs, key=[], do_bench=lambda run, quantiles: [run(), next(times)][1])(bump)
        tuned[(1,)](minitri.zeros(99, np.int32), minitri.zeros(1, np.int32), 99)
    """)
    (entry,) = stored(folder)
    assert "BLOCK=256" in entry["arguments"]


def test_what_cannot_be_repeated_or_is_pinned_is_left_alone(tune, folder):
    output = tune("launch(99, schedule={'warps': 8})\nchatter[(1,)](np.zeros(1))\nminitri.synchronize()")
    assert "not timed: it prints" in output and "not timed: its launch forces a schedule" in output
    assert output.count("once") == 1 and not (folder / tuning_file.NAME).exists()


def test_a_script_that_fails_keeps_what_was_found_and_other_entries_stay(tune, folder):
    tune("launch(99, num_warps=8)")
    output = tune("launch(99)\nlaunch(99, num_warps=2)\n1 / 0", status=1)
    assert "ZeroDivisionError" in output and "bump (num_warps=2)" in output
    assert [entry["options"].partition(",")[0] for entry in stored(folder)] == [f"num_warps={n}" for n in (2, 4, 8)]


def test_nothing_launched_is_an_error(tune):
    assert "no kernel named like 'other*'" in tune("launch(99)", None, "-k", "other*", status=1)


def test_a_file_that_cannot_be_read_is_not_overwritten(tune, folder):
    (folder / tuning_file.NAME).write_text('{\n"format": <<<<<<< HEAD')
    assert "line 2" in tune("launch(99)", status=1)
    assert (folder / tuning_file.NAME).read_text().endswith("HEAD")


def test_each_neighbour_of_a_matmul_runs_with_the_real_timer(tune, folder, monkeypatch):
    monkeypatch.setattr(search, "_MOST_STEPS", 1)
    monkeypatch.setattr("minitri.runtime.timing.EVICTION_BYTES", 1024)
    (folder / "script.py").write_text(f"""
import runpy, numpy as np
matmul = runpy.run_path({str(ROOT / "bench" / "kernels.py")!r})["matmul"]
a, c = np.ones((64, 64), np.float16), np.zeros((64, 64), np.float16)
matmul[(1,)](a, a, c, 64, 64, 64, 64, 1, 64, 64, 32)
assert (c == 64).all()
""")
    assert main(["tune", "script.py", "-o", "other.json"]) == 0
    assert json.loads((folder / "other.json").read_text())["version"] == 1


@pytest.mark.simulator
def test_the_simulator_is_refused(folder, capsys):
    (folder / "script.py").write_text("")
    assert main(["tune", "script.py"]) == 1 and "needs a GPU" in capsys.readouterr().err


# Using the file


def write_entry(folder, schedule, edit=lambda text: text.encode()):
    path = folder / tuning_file.NAME
    tuning_file.write(path, {tuning_file.Key.of(launched(folder).request): tuning_file.Entry(schedule)})
    path.write_bytes(edit(path.read_text()))


def test_an_entry_is_found_from_a_subfolder_after_its_kernel_has_moved(folder, monkeypatch):
    write_entry(folder, Schedule(warps=2))
    (folder / "copy").mkdir()
    (folder / "copy" / "tuned_kernels.py").write_text("# A new first line\n" + KERNELS)
    monkeypatch.chdir(folder / "copy")
    assert launched(folder / "copy").schedule.warps == 2


def test_an_entry_that_does_not_apply_is_passed_over(folder):
    write_entry(folder, Schedule(warps=2))
    assert launched(folder, BLOCK=512).schedule.warps == 4
    assert launched(folder, schedule={"warps": 8}).schedule.warps == 8
    with settings.override(tuning="none"):
        assert launched(folder).schedule.warps == 4
    (folder / "tuned_kernels.py").write_text(KERNELS.replace("mask=at < n) + 1", "mask=at < n) + 2 - 1"))
    assert launched(folder).schedule.warps == 4


@pytest.mark.needs("CP_ASYNC")
def test_a_schedule_that_no_longer_fits_is_passed_over(folder):
    body = """
        total = tl.zeros((4096,), tl.float32)
        for step in range(n):
            total += tl.load(x + step * 4096 + tl.arange(0, 4096))
        tl.store(out + tl.arange(0, 4096), total)
    """
    arguments = np.ones(5 * 4096, np.float32), np.zeros(4096, np.float32), 5
    deep = Schedule(loops=[LoopSchedule(loads="cp.async", depth=64)])
    with pytest.raises(minitri.OutOfResources):
        kernel_of("x, out, n", body)[(1,)](*arguments, schedule=deep)
    key = tuning_file.Key.of(kernel_of("x, out, n", body).specialise(*arguments)[0])
    tuning_file.write(folder / tuning_file.NAME, {key: tuning_file.Entry(deep)})
    settings.announce_change()
    kernel = kernel_of("x, out, n", body)
    assert kernel.specialise(*arguments)[0].options.is_tuned
    kernel[(1,)](*arguments)
    assert (arguments[1] == 5).all()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_has_saved(folder, encoding):
    write_entry(folder, Schedule(warps=2), lambda text: text.replace("\n", "\r\n").encode(encoding))
    assert launched(folder).schedule.warps == 2


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "its version is 2"),
        ('"warps": 2', '"warps": 3', "in entry 1, .*`warps` must be a power of two"),
        ('"warps": 2', '"loops": [7]', "in entry 1, .*`loops`"),
        ('"target"', '"tagret"', "in entry 1, `target` is missing"),
        ('"entries": [', '"entries": [,', "line 4"),
    ],
)
def test_a_damaged_file_gets_a_warning_and_stops_nothing(folder, old, new, cause):
    write_entry(folder, Schedule(warps=2), lambda text: text.replace(old, new).encode())
    with pytest.warns(RuntimeWarning, match=cause):
        assert launched(folder).schedule.warps == 4


def test_version_1_of_the_file_is_read(tmp_path):
    path = tmp_path / "file.json"
    path.write_text("""{"format": "minitri-tuning", "version": 1, "entries": [{
        "kernel": "k", "target": "sm_90a", "arguments": "x=pointer<fp16>", "options": "num_warps=4", "source": "0f",
        "schedule": {"warps": 8, "ring_depths": [3], "loops": [{}, {"rotate": false}]}, "measured": "1.10x"}]}""")
    (entry,) = tuning_file.read(path).values()
    assert entry.schedule == Schedule(warps=8, ring_depths=3, loops=[LoopSchedule(), LoopSchedule(rotate=False)])


def test_giving_up_a_producer_gives_up_the_choices_that_need_one():
    chosen = Schedule(warps=8, producer=True, blocks=1, ring_depths=(4,), persistent=True, cluster=1)
    found = neighbours(Schedule(ring_depths=4), chosen)
    assert Schedule(producer=False) in found and Schedule(ring_depths=3) in found
