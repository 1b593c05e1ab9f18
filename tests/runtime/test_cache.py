"""The disk cache: what its key covers, and that no fault in it changes a result."""

import errno
import json
import os
import stat
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import filelock
import numpy as np
import pytest
from support.kernels import afresh, load_module, put, run_python, scale, start_python, write_module

import minitri
from minitri import knobs, settings
from minitri.runtime import compiler, store

KEY = "a" * 64


@pytest.fixture
def compiles(fresh_cache, monkeypatch):
    """Counts the runs of the compiler."""
    calls, lower = [], compiler.lower
    monkeypatch.setattr(compiler, "lower", lambda *arguments: calls.append(1) or lower(*arguments))
    with settings.override(assemble=0):
        yield calls


def launch(**options):
    """As a new process would."""
    out = np.zeros(1, np.float32)
    kernel = afresh(put)[(1,)](out, 2.0, **options)
    assert out[0] == 2
    return kernel


def test_a_hit_gives_all_that_the_compile_gave(compiles):
    cold, warm = (afresh(scale).warmup(np.float32, np.float32, 16, 2.0, grid=(1,)) for _ in range(2))
    assert len(compiles) == 1 and warm.remarks == cold.remarks != [] and warm.metadata == cold.metadata
    assert all(warm.asm[stage] == cold.asm[stage] != "" for stage in ("ttir", "ttgir", "ptx"))


def test_the_key_covers_the_options_the_target_and_minitri(compiles, monkeypatch):
    variations = [{}, {"num_warps": 2}, {"enable_fp_fusion": False}, {"debug": True}, {"disable": ["cse"]}]
    keys = [launch(**options).hash for options in variations]
    keys += [afresh(put).warmup(np.float32, 2.0, grid=(1,), arch=arch).hash for arch in ("sm_86", "sm_120")]
    monkeypatch.setattr(store, "code_version", lambda: "edited")
    keys.append(launch().hash)
    assert len(set(keys)) == len(keys) == len(compiles)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"st.global", b"ld.global"),
        lambda data: data.replace(b"minitri 1 ", b"minitri 2 ", 1),
        lambda data: bytes(len(data)),
    ],
    ids=["empty", "truncated", "altered", "another format", "zeroed"],
)
def test_a_damaged_entry_is_a_miss_and_is_mended(compiles, fresh_cache, damage):
    entry = fresh_cache / f"{launch().hash}.kernel"
    entry.write_bytes(damage(entry.read_bytes()))
    launch()
    launch()
    assert len(compiles) == 2


def test_an_entry_under_another_name_is_a_miss(fresh_cache):
    store.write("kernel", KEY, b"content")
    (fresh_cache / f"{KEY}.kernel").rename(fresh_cache / f"{'b' * 64}.kernel")
    assert store.read("kernel", "b" * 64) is None


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX owners and modes")
def test_entries_are_private_json(compiles, fresh_cache, monkeypatch):
    entry = fresh_cache / f"{launch().hash}.kernel"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (fresh_cache, entry)] == [0o700, 0o600]
    assert json.loads(entry.read_bytes().partition(b"\n")[2])
    monkeypatch.setattr(os, "getuid", lambda: entry.stat().st_uid + 1)
    assert store.read("kernel", entry.stem) is None


def test_a_process_killed_while_writing_leaves_no_entry_and_no_lock(fresh_cache):
    killed = f"import os; from minitri.runtime import store; os.replace = lambda *_: os._exit(9); store.fetch('kernel', '{KEY}', bytes)"  # noqa: E501
    run_python("-c", killed, status=9)
    assert {path.suffix for path, _ in store.files()} == {".lock", ".part"}
    assert store.fetch("kernel", KEY, lambda: b"whole") == b"whole" == store.read("kernel", KEY)
    for path, _ in store.files():
        os.utime(path, (0, 0))
    with settings.override(cache_megabytes=0.001):
        store.write("kernel", "b" * 64, bytes(200))
    assert {path.suffix for path, _ in store.files()} == {".kernel"}


def test_a_lock_that_is_never_released_only_delays(fresh_cache, monkeypatch):
    monkeypatch.setattr(store, "LOCK_SECONDS", 0.05)
    fresh_cache.mkdir()
    with filelock.FileLock(fresh_cache / f"{KEY}.kernel.lock"), ThreadPoolExecutor() as pool:
        assert pool.submit(store.fetch, "kernel", KEY, lambda: b"made").result() == b"made"


@pytest.mark.parametrize(
    ("module", "function", "code"),
    [(os, "replace", errno.ENOSPC), (tempfile, "mkstemp", errno.EROFS), (filelock.FileLock, "acquire", errno.ENOLCK)],
    ids=["full", "read-only", "no locks"],
)
def test_a_failing_disk_costs_only_time(compiles, monkeypatch, module, function, code):
    def fail(*arguments, **keywords):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(module, function, fail)
    launch()
    assert not [path for path, _ in store.files() if path.suffix == ".part"]


def test_a_folder_that_cannot_be_made_or_has_vanished(compiles, tmp_path, fresh_cache):
    (tmp_path / "file").touch()
    with settings.override(cache_dir=tmp_path / "file" / "cache"):
        launch()
    launch()
    fresh_cache.rename(tmp_path / "moved")
    launch()
    assert len(compiles) == 3 and store.files()


def test_the_cap_removes_the_least_recently_used(fresh_cache):
    keys = [f"{number:064x}" for number in range(6)]
    (fresh_cache.mkdir(), (fresh_cache / "notes.txt").write_bytes(bytes(9000)))
    with settings.override(cache_megabytes=5000 / 2**20):
        for age, key in enumerate(keys):
            store.write("cubin", key, bytes(1000))
            os.utime(fresh_cache / f"{key}.cubin", (age, age))
            assert store.read("cubin", keys[0]) is not None
    assert {path.stem for path, _ in store.files()} == {keys[0], *keys[3:]}
    store.clear()
    assert [path.name for path in fresh_cache.iterdir()] == ["notes.txt"]


def test_a_cap_of_zero_turns_the_cache_off(compiles, fresh_cache):
    with settings.override(cache_megabytes=0):
        launch()
    assert not fresh_cache.exists()


def test_sixteen_threads_compile_once(compiles):
    kernel, barrier = afresh(put), threading.Barrier(16)

    def work(number):
        out = minitri.zeros(1)
        barrier.wait()
        kernel[(1,)](out, float(number))
        return out.numpy()[0]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(work, range(16))) == list(range(16))
    assert len(compiles) == 1


RANKS = """
import multiprocessing, numpy
from minitri.runtime import compiler
from support.kernels import put
import minitri.lang.python.kernel, minitri.passes, minitri.ptxgen, minitri.sim, filelock

def rank(number):
    out = numpy.zeros(1, numpy.float32)
    barrier.wait()
    put[(1,)](out, float(number))
    assert out[0] == number

lower, context = compiler.lower, multiprocessing.get_context("fork")
compiler.lower = lambda *arguments: print("compiled", flush=True) or lower(*arguments)
barrier = context.Barrier(16)
ranks = [context.Process(target=rank, args=(number,)) for number in range(16)]
[each.start() for each in ranks], [each.join() for each in ranks]
assert not any(each.exitcode for each in ranks)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks, to save starting Python 16 times")
def test_sixteen_processes_compile_once(fresh_cache):
    assert run_python("-c", RANKS, MINITRI_BACKEND="sim", MINITRI_ASSEMBLE="0")[0].split() == ["compiled"]


GLOO = """
import torch, torch.distributed as ranks
from minitri.runtime import compiler
from support.kernels import put

lower = compiler.lower
compiles, out = torch.zeros(1), torch.zeros(1)
compiler.lower = lambda *arguments: (compiles.add_(1), lower(*arguments))[1]
ranks.init_process_group("gloo")
ranks.barrier()
put[(1,)](out, 2.0 + ranks.get_rank())
ranks.all_reduce(compiles), ranks.all_reduce(out)
assert (compiles.item(), out.item()) == (1, 5)
ranks.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_ranks_under_torchrun_compile_once(fresh_cache, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "train.py").write_text(GLOO + "print('done')")
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"
    variables = {"MINITRI_BACKEND": "sim", "GLOO_SOCKET_IFNAME": "lo"}
    output, _ = run_python(*torchrun, "--local-addr=127.0.0.1", tmp_path / "train.py", **variables)
    assert output.count("done") == 2


def test_the_key_is_the_same_in_every_process():
    text = "from support.kernels import *; import numpy; print(put.warmup(numpy.int8, 2, grid=(1,), debug=True).hash)"
    processes = [start_python("-c", text, PYTHONHASHSEED=seed, MINITRI_BACKEND="sim") for seed in "12"]
    first, second = (process.communicate()[0].strip() for process in processes)
    assert first == second and len(first) == 64


FORK = """
import os, pathlib, sys, numpy, minitri
from minitri.driver import backend
from support import kernels, mock_cuda
if sys.argv[1] == "cuda" and backend.why_no_gpu():
    driver = mock_cuda.install(pathlib.Path(sys.argv[2]))
out = minitri.zeros(1)
kernels.put[(1,)](out, 2.0)
if os.fork() == 0:
    try:
        kernels.put[(1,)](out, 3.0)
        print(out.numpy()[0], flush=True)
    except minitri.TritonError as error:
        print(error, flush=True)
    del out
    os._exit(0)
os.wait()
print(out.numpy()[0])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_works_or_is_told_why_not(each_device, tmp_path):
    output, _ = run_python("-c", FORK, settings.backend(), tmp_path)
    child, parent = output.splitlines()
    assert parent == "2.0" and (child == "3.0" if each_device.is_simulated else "'spawn'" in child)


@pytest.mark.parametrize(
    ("definitions", "use"),
    [
        ("TABLE = np.zeros(5000, int); TABLE[2500] = {}", "int(TABLE[2500])"),
        ("TABLE = np.array([1 + {} * 2.0**-40])", "int((TABLE[0] - 1) * 2**40)"),
        ("def same(x): return x\nchosen = functools.partial(same, {})", "chosen()"),
        ("class Sizes:\n    size = {}", "Sizes.size"),
        ("class Base:\n    size = {}\nclass Sizes(Base): pass", "Sizes.size"),
        ("class Sizes:\n    @staticmethod\n    def size(): return {}", "Sizes.size()"),
        ("class Sizes:\n    def size(self): return {}\nsize = Sizes().size", "size()"),
        ("class Sizes(typing.NamedTuple):\n    @property\n    def size(self): return {}\nS = Sizes()", "S.size"),
        ("class Sizes:\n    __slots__ = 'size',\nS = Sizes(); S.size = {}", "S.size"),
    ],
)
def test_the_key_covers_what_a_constexpr_function_reads(tmp_path, fresh_cache, definitions, use):
    text = f"""import functools, typing, numpy as np\n{definitions}
@minitri.constexpr_function
def value(): return {use}
@minitri.jit
def kernel(out_ptr): tl.store(out_ptr, value())
"""
    out = np.zeros(1, np.int32)
    for value in (2, 3):
        load_module(write_module(tmp_path, text.format(value), "edited")).kernel[(1,)](out)
        assert out[0] == value


def test_the_key_covers_a_module_that_is_read_by_getattr(tmp_path, fresh_cache):
    text = "@minitri.jit\ndef kernel(out_ptr): tl.store(out_ptr, getattr(sizes, 'SIZE'))"
    out = np.zeros(1, np.int32)
    for value in (2, 3):
        module = load_module(write_module(tmp_path, text, "reader"))
        module.sizes = load_module(write_module(tmp_path, f"SIZE = tl.constexpr({value})", "sizes"))
        module.kernel[(1,)](out)
        assert out[0] == value


def test_a_global_with_the_name_of_a_kernels_variable_is_no_part_of_the_key(tmp_path):
    text = """
        @minitri.jit
        def kernel(out_ptr):
            x = tl.load(out_ptr)
            for i in range(3): x += i
            tl.store(out_ptr, [j for j in (x,)][0])
    """
    path, out = write_module(tmp_path, text), np.zeros(1, np.int32)
    first, second = load_module(path), load_module(path)
    first.x, first.i, first.j = np.arange(3), 0, 0
    compiled = first.kernel[(1,)](out)
    first.x, first.i, first.j = np.arange(4), 1, 1
    assert first.kernel[(1,)](out) is compiled and second.kernel[(1,)](out).hash == compiled.hash and out[0] == 9


@pytest.mark.parametrize("statement", ["N = N + 1", "N += 1"])
def test_the_key_covers_a_plain_global_that_is_read_and_then_assigned(tmp_path, statement):
    text = f"@minitri.jit\ndef kernel(out_ptr):\n    {statement}\n    tl.store(out_ptr, N)"
    module, out = load_module(write_module(tmp_path, text)), np.zeros(1, np.int32)
    with knobs.compilation.scope():
        knobs.compilation.allow_non_constexpr_globals = True
        for module.N in (2, 3):
            module.kernel[(1,)](out)
            assert out[0] == module.N + 1
