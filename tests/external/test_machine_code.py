"""Libraries of machine code: ptxas makes them, and the driver's linker joins them to the kernel."""

import numpy as np
import pytest
from support.kernels import afresh, put
from support.libraries import HEADER, NVCC_PTX, adding, apply, call, forwarding, importing, mapping, write

import minitri
import minitri.language as tl
from minitri import knobs, settings
from minitri.driver import backend, ptxas
from minitri.errors import CompilationError, DriverError, LinkError, OutOfResources
from minitri.external.files import read_library

N = np.arange(128, dtype=np.int32)
CUBIN, PTX, FATBINARY, OBJECT, LIBRARY = range(5)


@pytest.fixture
def assembler():
    with settings.override(ptxas=""):
        return ptxas.find() or pytest.skip("needs ptxas")


@pytest.fixture
def gpu(request):
    """The mock of the driver, or None where there is a real one."""
    is_mocked = "mock_gpu" in request.fixturenames or backend.uses_simulator()
    return request.getfixturevalue("mock_gpu") if is_mocked else None


@pytest.fixture
def cubin(tmp_path, assembler, gpu):
    def make(text, arch=None, options=("--compile-only",), name="library.cubin"):
        code = assembler.assemble(text, arch or f"sm_{backend.current_device().properties.capability}", options).cubin
        if gpu:
            gpu.cubins[code] = text
        (tmp_path / name).write_bytes(code)
        return tmp_path / name

    return make


def nvcc_text():
    """With a version that every ptxas reads."""
    return NVCC_PTX.read_text().replace(".version 9.5", ".version 8.0")


def test_functions_of_a_cubin(cubin):
    libraries = [cubin(nvcc_text())]
    np.testing.assert_array_equal(apply("low_byte", np.int8, N + 100, libraries=libraries), np.int8(N + 100))
    halves = np.float16(N)
    np.testing.assert_array_equal(apply("add_halves", np.float16, halves, halves, libraries=libraries), 2 * N)


def test_a_cubin_and_ptx_call_each_other(tmp_path, cubin):
    middle = cubin(HEADER + importing("h") + forwarding("g", "h"))
    ends = write(tmp_path, importing("g"), forwarding("f", "g"), adding("h", 5))
    np.testing.assert_array_equal(apply("f", np.int32, N, libraries=[ends, middle]), N + 5)


def test_a_cubins_shared_memory_does_not_misalign_the_kernels_tiles(cubin):
    @minitri.jit
    def product(a_ptr, b_ptr, c_ptr):
        at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
        threads = call("block_sum", tl.float32, False, tl.full((), 1, tl.float32))
        tl.store(c_ptr + at, tl.dot(tl.load(a_ptr + at), tl.load(b_ptr + at)) + threads)

    a, b = np.random.default_rng(0).integers(-3, 4, (2, 64, 64)).astype(np.float16)
    c = np.zeros((64, 64), np.float32)
    product[(1,)](a, b, c, extern_libs={"library": cubin(nvcc_text())})
    np.testing.assert_array_equal(c, np.float32(a) @ np.float32(b) + 128)


def test_a_cubins_definition_wins_over_a_weak_one_in_ptx(tmp_path, cubin):
    libraries = [write(tmp_path, adding("g", 1, ".weak"), forwarding("f", "g")), cubin(HEADER + adding("g", 2))]
    with settings.override(ptxas=""):
        np.testing.assert_array_equal(apply("f", np.int32, N, libraries=libraries), N + 2)


def test_a_changed_cubin_is_linked_anew(cubin):
    for amount in (1, 2):
        libraries = [cubin(HEADER + adding("f", amount))]
        np.testing.assert_array_equal(apply("f", np.int32, N, libraries=libraries), N + amount)


def test_saved_ptx_names_its_cubin(tmp_path, cubin):
    libraries = {"library": cubin(HEADER + adding("f", 6), name='an "odd"\nnäme.cubin')}
    saved = tmp_path / "saved.ptx"
    saved.write_text(mapping.warmup(N, (N,), "f", True, 128, grid=(1,), extern_libs=libraries).asm["ptx"])
    out = np.zeros_like(N)
    minitri.compile(saved)[(1,)](out, N)
    np.testing.assert_array_equal(out, N + 6)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_120"])
def test_a_cubin_has_the_signatures_of_its_ptx(cubin, arch):
    text = nvcc_text().replace(".version 8.0", ".version 8.7")
    code = read_library(str(cubin(text, arch)))
    visible = {name: x for name, x in read_library(str(NVCC_PTX)).symbols.items() if x.linkage == "visible"}
    assert code.target == arch.rstrip("a") and "vprintf" in code.imports
    for name, symbol in visible.items():
        assert code.symbols[name].role == symbol.role
        assert symbol.role != "function" or code.symbols[name].signature == symbol.signature


def test_what_is_refused_before_linking(cubin):
    with pytest.raises(CompilationError, match="`f` at .*library.cubin takes 1 arguments, not 2"):
        apply("f", np.int32, N, N, libraries=[cubin(HEADER + adding("f", 1))])
    with pytest.raises(LinkError, match="cannot be linked.*-rdc=true"):
        apply("fibonacci", np.int32, N, libraries=[cubin(nvcc_text(), options=())])
    with pytest.raises(LinkError, match="both named `mapping`"):
        apply("mapping", np.int32, N, libraries=[cubin(HEADER + adding("mapping", 1))])
    with settings.override(backend="sim"), pytest.raises(LinkError, match="the simulator runs only PTX"):
        apply("f", np.int32, N, libraries=[cubin(HEADER + adding("f", 1))])


def test_a_cubin_for_another_gpu(mock_gpu, cubin):
    with pytest.raises(LinkError, match="machine code for sm_80, which this GPU cannot run.*-arch=sm_90"):
        apply("f", np.int32, N, libraries=[cubin(HEADER + adding("f", 1), "sm_80")])


@pytest.mark.parametrize(("is_readable", "kinds"), [(True, [CUBIN, CUBIN]), (False, [CUBIN, PTX, CUBIN])])
def test_the_linker_gets_the_kernel_from_ptxas_or_else_as_ptx(mock_gpu, cubin, is_readable, kinds):
    libraries = {"library": cubin(HEADER + adding("f", 3))}
    out = np.zeros_like(N)
    with settings.override(ptxas=""):
        kernel = afresh(mapping).warmup(out, (N,), "f", True, 128, grid=(1,), extern_libs=libraries)
        if is_readable:
            mock_gpu.cubins[kernel.asm["cubin"]] = kernel.program.ptx
        kernel[(1,)](out, (N,))
    np.testing.assert_array_equal(out, N + 3)
    assert [arguments[1] for arguments in mock_gpu.calls("cuLinkAddData")] == kinds
    assert mock_gpu.link_target == 0x10000 + 90 and not mock_gpu.links


@pytest.mark.parametrize(
    ("magic", "kind"), [(b"\x50\xed\x55\xba", FATBINARY), (b"\x7fELF\x02", OBJECT), (b"!<arch>\n", LIBRARY)]
)
def test_other_containers_go_to_the_linker_unread(mock_gpu, tmp_path, magic, kind):
    path = tmp_path / "library"
    path.write_bytes(magic + bytes(64))
    mock_gpu.cubins[path.read_bytes()] = HEADER + adding("f", 4)
    np.testing.assert_array_equal(apply("f", np.int32, N, libraries=[path]), N + 4)
    assert mock_gpu.calls("cuLinkAddData")[-1][1] == kind
    with pytest.raises(LinkError, match="(?s)linking mapping with .*linker said:\nUndefined reference to 'g'"):
        apply("g", np.int32, N, libraries=[path])
    assert not mock_gpu.links


def test_an_earlier_fault_is_not_blamed_on_the_library(mock_gpu, cubin):
    mock_gpu.failures["cuLinkComplete"] = 700
    with pytest.raises(DriverError, match="ILLEGAL_ADDRESS"):
        apply("f", np.int32, N, libraries=[cubin(HEADER + adding("f", 1))])


def test_a_librarys_shared_memory_counts(mock_gpu):
    with pytest.raises(OutOfResources, match="shared memory.*Its libraries take some"):
        apply("block_sum", np.float32, np.float32(N), is_pure=False, min_shared_mem=227 * 1024)


def test_the_module_is_the_one_that_holds_the_function(mock_gpu):
    seen = []
    with knobs.runtime.scope():
        knobs.runtime.kernel_load_end_hook = lambda module, function, *_: seen.append((module, function))
        kernel = afresh(put).warmup(np.int32, 2, grid=(1,))
        module = kernel.module
    assert module == mock_gpu.calls("cuModuleGetFunction")[0][1] != kernel.function
    assert seen == [(module, kernel.function)]
