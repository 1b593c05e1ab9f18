"""Functions of a library in PTX give the right answers, whoever wrote it and however it was saved."""

import pickle
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest
from support.kernels import ROOT, afresh, load_module
from support.libraries import HEADER, NVCC_PTX, adding, apply, call, forwarding, importing, mapping, write

import minitri
import minitri.language as tl
from minitri.errors import LinkError
from minitri.external import files
from minitri.runtime import parallel
from minitri.runtime.kernel import find_kernel
from minitri.sim import SimulationError

N = np.arange(256, dtype=np.int32)
X = np.float32(N) / 4
FIBONACCI = np.int32([0, 1, 1, 2, 3, 5, 8, 13])


@pytest.mark.parametrize(
    ("symbol", "arrays", "expected"),
    [
        ("structures", [X, N % 100], np.float32(3 * X + 2 * (N % 100) + 1.5)),
        ("fibonacci", [N % 8], FIBONACCI[N % 8]),
        ("narrow", [np.int8(N), np.uint16(N * 250), N % 3 == 0], np.where(N % 3 == 0, np.int8(N), N * 250)),
        ("low_byte", [N + 100], np.int8(N + 100)),
        ("is_odd", [N], N % 2 == 1),
        ("add_halves", [np.float16(X), np.float16(-N)], np.float16(X - N)),
        ("mix", [np.float64(X), np.int64(N) << 33], np.float64(X) / 2 + N * 2.0**33),
        ("variables", [N], np.float32(11.5 + N % 4 + np.where(N % 2, ord("d"), ord("b")))),
        ("local_array", [N], (N % 8) ** 2 + 1),
        ("indirect", [N], np.where(N % 2, N * 2, N + 1)),
        ("_Z7mangledi", [N], N),
    ],
)
def test_what_nvcc_emits(symbol, arrays, expected):
    np.testing.assert_array_equal(apply(symbol, expected.dtype, *arrays), expected)


def test_a_function_of_the_whole_block_with_shared_memory_of_its_own():
    np.testing.assert_array_equal(apply("block_sum", np.float32, X[:128], is_pure=False), X[:128].sum())


@pytest.mark.simulator
def test_a_function_may_print_beside_the_kernel(capsys):
    @minitri.jit
    def both():
        tl.device_print("sum", tl.sum(call("say", tl.int32, False, tl.arange(0, 128))))

    both[(1,)](extern_libs={"library": NVCC_PTX})
    printed = capsys.readouterr().out
    assert printed.count("saw 3\n") == 1 and "sum: 8128" in printed


def test_a_librarys_variables_last_from_launch_to_launch():
    drawn = [apply("ticket", np.int32, N, is_pure=False) for _ in range(2)]
    assert sorted(np.concatenate(drawn)) == list(range(512))


def test_only_what_is_used_is_copied():
    kernel = mapping.warmup(N, (N,), "indirect", True, 256, grid=(1,), extern_libs={"library": NVCC_PTX})
    ptx = kernel.asm["ptx"]
    assert "twice" in ptx and "fibonacci" not in ptx and "own_kernel" not in ptx
    assert ".u32 issued" in ptx  # the host may look it up


def test_calls_in_a_loop_a_branch_and_a_reduction():
    @minitri.jit
    def combine(a, b):
        return call("narrow", tl.int32, True, a.to(tl.int8), b.to(tl.uint16), a > b)

    @minitri.jit
    def kernel(x_ptr, out_ptr, n):
        x = tl.load(x_ptr + tl.arange(0, 256))
        for i in range(n):
            if i % 2 == 0:
                x = call("indirect", tl.int32, True, x) % 101
        tl.store(out_ptr, tl.reduce(x, 0, combine))

    out = np.zeros(1, np.int32)
    kernel[(1,)](N % 7, out, 5, extern_libs={"library": NVCC_PTX})
    expected = N % 7
    for _ in range(3):
        expected = np.where(expected % 2, expected * 2, expected + 1) % 101
    assert out[0] == expected.max()


BY_HAND = """
.func (.reg .f32 y) cube(.reg .f32 x) { mul.f32 y, x, x; mul.f32 y, y, x; ret; }  // neither .visible nor .param
.func (.reg .b16 y) negate(.reg .b16 x) { xor.b16 y, x, 0x8000; }
"""


def test_ptx_written_by_hand(tmp_path):
    libraries = [write(tmp_path, BY_HAND)]
    np.testing.assert_array_equal(apply("cube", np.float32, X, libraries=libraries), X**3)
    halves = X.astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(apply("negate", halves.dtype, halves, libraries=libraries), -halves)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode() + b"\0",
        lambda text: text.replace("Generated", "Généré {").encode("latin-1"),
    ],
)
def test_a_file_as_people_save_it(tmp_path, save):
    path = tmp_path / 'a "naïve" name\n.txt'
    path.write_bytes(save(NVCC_PTX.read_text()))
    np.testing.assert_array_equal(apply("fibonacci", np.int32, N % 8, libraries=[path]), FIBONACCI[N % 8])


def test_libraries_call_each_other_and_keep_their_private_names(tmp_path):
    first = write(tmp_path, importing("g"), adding("helper", 1, ""), forwarding("f", "g"), forwarding("h", "helper"))
    second = write(tmp_path, adding("helper", 20, ""), forwarding("g", "helper"), name="second.ptx")

    @minitri.jit
    def kernel(x_ptr):
        at = x_ptr + tl.arange(0, 256)
        tl.store(at, call("f", tl.int32, True, call("h", tl.int32, True, tl.load(at))))

    x = N.copy()
    kernel[(1,)](x, extern_libs={"first": first, "second": second})
    np.testing.assert_array_equal(x, N + 21)


def test_a_strong_definition_wins_over_a_weak_one(tmp_path):
    weak = write(tmp_path, adding("g", 1, ".weak"), forwarding("f", "g"))
    strong = write(tmp_path, adding("g", 2), name="strong.ptx")
    np.testing.assert_array_equal(apply("f", np.int32, N, libraries=[weak]), N + 1)
    np.testing.assert_array_equal(apply("f", np.int32, N, libraries=[weak, strong]), N + 2)


def test_a_function_may_have_the_kernels_name(tmp_path):
    libraries = [write(tmp_path, adding("mapping", 3))]
    np.testing.assert_array_equal(apply("mapping", np.int32, N, libraries=libraries), N + 3)


def test_a_library_may_replace_a_function_of_libdevice(tmp_path):
    libraries = [write(tmp_path, adding("__nv_abs", 3))]
    np.testing.assert_array_equal(apply("__nv_abs", np.int32, -N, libraries=libraries), 3 - N)
    np.testing.assert_array_equal(apply("__nv_abs", np.int32, -N), N)


def test_a_call_may_name_its_own_library(tmp_path):
    @minitri.jit
    def kernel(x_ptr, PATH: tl.constexpr):
        tl.store(x_ptr, call("f", tl.int32, True, tl.load(x_ptr), path=PATH))

    x = minitri.zeros(1, np.int32)
    for amount in (1, 20):
        path = str(write(tmp_path, adding("f", amount)))
        for _ in range(3):  # the later launches are warm
            kernel[(1,)](x, path)
    assert x.numpy()[0] == 63


def test_a_launch_with_libraries_is_warm_until_the_file_or_the_directory_changes(tmp_path, monkeypatch):
    kernel = afresh(mapping)
    x = minitri.to_device(N)
    out = minitri.zeros(256, np.int32)
    for folder, amount in ("a", 1), ("a", 2), ("b", 3):
        (tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        write(tmp_path / folder, adding("f", amount))
        kernel[(1,)](out, (x,), "f", True, 256, extern_libs={"library": "library.ptx"})
        out.zero_()
        with monkeypatch.context() as patch:
            patch.setattr(kernel._dispatcher, "prepare", lambda *_: pytest.fail("the launch was not warm"))
            kernel[(1,)](out, (x,), "f", True, 256, extern_libs={"library": "library.ptx"})
        np.testing.assert_array_equal(out.numpy(), N + amount)


def test_the_contents_are_part_of_the_cache_key(tmp_path, fresh_cache):
    out = np.zeros_like(N)
    hashes = []
    for amount in (1, 2, 1):
        libraries = {"library": write(tmp_path, adding("f", amount))}
        for kernel in (mapping, afresh(mapping)):
            compiled = kernel[(1,)](out, (N,), "f", True, 256, extern_libs=libraries)
            np.testing.assert_array_equal(out, N + amount)
        hashes.append(compiled.hash)
    assert hashes[0] == hashes[2] != hashes[1]


@pytest.mark.parametrize(("stage", "suffix"), [("ttir", "ir"), ("ttgir", "ir"), ("ptx", "ptx")])
def test_a_saved_stage_runs_again(tmp_path, monkeypatch, stage, suffix):
    library = write(tmp_path, adding("f", 7))
    kernel = mapping.warmup(N, (N,), "f", True, 256, grid=(1,), extern_libs={"library": library})
    saved = tmp_path / f"saved.{suffix}"
    saved.write_text(kernel.asm[stage])
    out = np.zeros_like(N)
    minitri.compile(saved)[(1,)](out, N)
    np.testing.assert_array_equal(out, N + 7)

    write(tmp_path, adding("f", 8))
    monkeypatch.setattr(files, "_by_digest", {})  # as in another process
    monkeypatch.setattr(files, "_by_path", {})
    saved.write_text(kernel.asm[stage] + "\n")
    if stage == "ptx":  # which holds a copy
        minitri.compile(saved)[(1,)](out, out.copy())
        np.testing.assert_array_equal(out, N + 14)
    else:
        with pytest.raises(LinkError, match="library.ptx has changed since the kernel was saved"):
            minitri.compile(saved)


def test_a_pickled_kernel_needs_no_file(tmp_path):
    library = write(tmp_path, adding("f", 9))
    data = pickle.dumps(mapping.warmup(N, (N,), "f", True, 256, grid=(1,), extern_libs={"library": library}))
    library.unlink()
    out = np.zeros_like(N)
    pickle.loads(data)[(1,)](out, (N,))
    np.testing.assert_array_equal(out, N + 9)


@pytest.mark.simulator
def test_a_fault_names_the_librarys_own_line():
    @minitri.jit
    def overrun(x_ptr):
        call("put", tl.int32, False, x_ptr + tl.arange(0, 128), tl.arange(0, 128))

    with pytest.raises(SimulationError, match="out of bounds of 'x_ptr'") as caught:
        overrun[(1,)](np.zeros(100, np.int32), extern_libs={"library": NVCC_PTX})
    assert caught.value.source_file.endswith("library.ptx")
    assert NVCC_PTX.read_text().split("\n")[caught.value.source_line - 1].split()[0] == "st.u32"


LLVM = """target triple = "nvptx64-nvidia-cuda"
define half @halve(half %x, i8 signext %n) {
  %wide = sitofp i8 %n to half
  %y = fdiv half %x, %wide
  ret half %y
}
"""


@pytest.mark.skipif(not shutil.which("llc"), reason="needs LLVM's llc")
def test_the_command_that_a_refusal_gives_makes_a_library_that_works(tmp_path):
    source = tmp_path / "my library.ll"
    source.write_text(LLVM)
    arrays = np.float16(X), np.full(256, -2, np.int8)
    with pytest.raises(LinkError, match="is LLVM IR") as caught:
        apply("halve", np.float16, *arrays, libraries=[source])
    subprocess.run(str(caught.value).splitlines()[-1], shell=True, check=True)
    np.testing.assert_array_equal(apply("halve", np.float16, *arrays, libraries=[source.with_suffix(".ptx")]), X / -2)


def test_line_numbers_and_debugging_sections_are_left_out(tmp_path):
    function = adding("f", 4).replace("    add", "    .loc 7 3 1, function_name $L__info, inlined_at 7 9 1\n    add")
    ending = '.file 7 "/home/{me}/f.cu"\n.section .debug_str\n{\n$L__info:\n.b8 102,0\n}\n'
    path = tmp_path / "debug.ptx"
    path.write_text(HEADER.replace("sm_75", "sm_75, debug") + function + ending)
    np.testing.assert_array_equal(apply("f", np.int32, N, libraries=[path]), N + 4)


SOFTSIGN = """.visible .func (.param .b32 y) softsign(.param .b32 x) {
    .reg .f32 %f<2>;
    ld.param.f32 %f0, [x]; abs.f32 %f1, %f0; add.f32 %f1, %f1, 1.0; div.rn.f32 %f0, %f0, %f1; st.param.f32 [y], %f0;
    ret;
}"""


def test_the_example_in_the_manual(tmp_path, monkeypatch):
    write(tmp_path, SOFTSIGN, name="mine.ptx")
    example = tmp_path / "example.py"
    example.write_text((ROOT / "docs" / "external.md").read_text().split("```python\n")[1].split("```")[0])
    monkeypatch.chdir(tmp_path)
    x = np.linspace(-4, 4, 128, dtype=np.float32)
    np.testing.assert_array_equal(load_module(example).x, x / (1 + abs(x)))


def test_the_autotuners_other_processes_read_the_library(tmp_path, fresh_cache):
    libraries = {"library": write(tmp_path, adding("f", 11))}
    request = afresh(mapping).specialise(N.copy(), (N,), "f", True, 256, extern_libs=libraries)[0]
    out = np.zeros_like(N)
    find_kernel(request, parallel.lower_elsewhere)[(1,)](out, (N,))
    np.testing.assert_array_equal(out, N + 11)
