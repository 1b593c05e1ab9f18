"""A library or a call that cannot work gets an error with the place and the cause."""

import random
import re

import numpy as np
import pytest
from support.kernels import put
from support.libraries import HEADER, NVCC_PTX, adding, apply, forwarding, importing, write

from minitri import knobs
from minitri.errors import CompilationError, LinkError
from minitri.external import ptx

N = np.arange(128, dtype=np.int32)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"BC\xc0\xde\x35\x14", r"(?s)is LLVM bitcode.*\nllc -march=nvptx64 -mcpu=sm_75 \S+/mine -o \S+/mine\.ptx$"),
        (b"__device__ int f(int x) { return x; }", r"(?s)neither PTX.*\nnvcc -ptx -rdc=true"),
        (b"", "neither PTX"),
        (b".version 8.0\n.target sm_80\n", "must begin with lines like"),
        (HEADER.encode() + b"\n/* two\nlines */ oops;", "mine:6: expected a function, .* not 'oops;'"),
        ((HEADER + adding("f", 1) + adding("g", 1)[:-3]).encode(), "mine:12: the file ends inside this function"),
        (b"\x7fELF\x02" + bytes(13) + b"\xbe\0", "cut short or damaged"),
    ],
)
def test_a_file_that_is_no_library(tmp_path, contents, message):
    (tmp_path / "mine").write_bytes(contents)
    with pytest.raises(LinkError, match=message):
        put.warmup(np.int32, 2, grid=(1,), extern_libs={"mine": tmp_path / "mine"})


@pytest.mark.parametrize("name", ["mine", "libdevice"])
def test_a_path_that_is_no_file(tmp_path, name):
    with pytest.raises(LinkError, match="absent.bc: No such file"):
        put.warmup(np.int32, 2, grid=(1,), extern_libs={name: tmp_path / "absent.bc"})
    with pytest.raises(LinkError, match="it is not a file"):
        put.warmup(np.int32, 2, grid=(1,), extern_libs={name: tmp_path})


def test_the_knob_for_libdevice_must_name_a_file_too(tmp_path):
    with knobs.nvidia.scope(), pytest.raises(LinkError, match="absent.bc: No such file"):
        knobs.nvidia.libdevice_path = str(tmp_path / "absent.bc")
        put.warmup(np.int32, 2, grid=(1,))


def test_a_libdevice_that_is_there_gets_a_remark(tmp_path):
    path = tmp_path / "libdevice.10.bc"
    path.write_bytes(b"BC\xc0\xde")
    kernel = put.warmup(np.int32, 2, grid=(1,), extern_libs={"libdevice": str(path)})
    assert f"libdevice={str(path)!r} has no effect" in [remark.message for remark in kernel.remarks]


@pytest.mark.parametrize(
    ("symbol", "result", "arrays", "message"),
    [
        ("absent", np.int32, [N], "`absent` is not defined in .*library.ptx. nvcc keeps .* `-rdc=true`"),
        ("mangled", np.int32, [N], r"C\+\+ has named it `_Z7mangledi`"),
        ("own_kernel", np.int32, [N], r"library.ptx:\d+ is a kernel"),
        ("five", np.int32, [N], "is a variable"),
        ("fibonacci", np.int32, [N, N], r"library.ptx:\d+ takes 1 arguments, not 2"),
        ("fibonacci", np.int32, [np.int64(N)], "argument 1 of `fibonacci` .* has 32 bits, so it cannot be of type i64"),
        ("fibonacci", np.float64, [N], "the result of `fibonacci` .* has 32 bits"),
        ("add_halves", np.float16, [np.float32(N)] * 2, "has 16 bits, so it cannot be of type f32"),
        ("put", np.int32, [np.int64(N), N], "has no result, so it must be called with `is_pure=False`"),
        ("f, (); trap; //", np.int32, [N], "cannot be the name of a function"),
    ],
)
def test_a_call_that_does_not_fit(symbol, result, arrays, message):
    with pytest.raises(CompilationError, match=message) as caught:
        apply(symbol, result, *arrays)
    assert "call(SYMBOL" in caught.value.location.source_line()


DYNAMIC = ".extern .shared .align 4 .b8 scratch[];\n" + adding("f", 1).replace("%r0, 1", "%r0, scratch")


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([importing("g") + forwarding("f", "g")], "`f` at .*0.ptx:5 uses `g`, which no library defines"),
        ([adding("f", 1), adding("f", 2)], "`f` is defined twice, at .*0.ptx:4 and at .*1.ptx:4"),
        ([DYNAMIC], "uses `scratch`, the dynamic shared memory"),
        ([".func (.reg .pred p) f(.reg .b32 x) { setp.eq.b32 p, x, 0; }"], "must take and give only numbers"),
    ],
)
def test_libraries_that_do_not_fit_together(tmp_path, texts, message):
    libraries = [write(tmp_path, text, name=f"{at}.ptx") for at, text in enumerate(texts)]
    with pytest.raises(CompilationError, match=message):
        apply("f", np.int32, N, libraries=libraries)


@pytest.mark.parametrize(("library", "kernel"), [("sm_90", "sm_80"), ("sm_90a", "sm_100")])
def test_a_library_for_another_gpu(tmp_path, library, kernel):
    path = tmp_path / "library.ptx"
    path.write_text(HEADER.replace("sm_75", library) + adding("f", 1))
    with pytest.raises(CompilationError, match=f"is for {library}, and the kernel for {kernel}.*-arch={kernel}"):
        apply("f", np.int32, N, libraries=[path], arch=kernel)


def test_damaged_text_is_a_library_or_an_error_that_names_it():
    seed = re.findall(r"\s+|[\w%$]+|.", NVCC_PTX.read_text()[:6000].rpartition("\n}")[0] + "\n}")
    rng = random.Random(0)
    refused = 0
    for _ in range(500):
        pieces = list(seed)
        for _ in range(3):
            at = rng.randrange(len(pieces))
            pieces[at : at + rng.choice([0, 1, 5])] = [rng.choice(seed)]
        try:
            ptx.read("mine.ptx", "", "".join(pieces))
        except LinkError as error:
            refused += 1
            assert str(error).startswith("mine.ptx")
    assert 100 < refused < 500
