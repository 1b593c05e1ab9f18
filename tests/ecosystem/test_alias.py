"""What `triton` looks like under the alias. Each test has a process of its own, since the alias cannot be undone."""

from support.kernels import run_aliased


def test_the_languages_names_can_be_imported_from_where_they_claim_to_be(tmp_path):
    text = """
        import importlib, pickle, triton.language as tl
        from triton.language.extra import cuda, libdevice

        modules = tl, tl.math, libdevice, cuda
        members = [getattr(each, name) for each in modules for name in dir(each) if name[0] != "_"]
        ours = [x for x in members if "tri" in getattr(x, "__module__", "") and hasattr(x, "__name__")]
        for member in ours:
            assert member.__module__.startswith("triton."), member
            assert getattr(importlib.import_module(member.__module__), member.__name__) is member, member
        print(tl.constexpr.__module__, len(ours) > 300, pickle.loads(pickle.dumps(tl.float16)) == tl.float16)
    """
    assert run_aliased(tmp_path, text) == ["triton.language.core True True"]


def test_a_library_can_ask_whether_an_allocator_is_set(tmp_path):
    text = """
        from triton.runtime._allocation import NullAllocator, _allocator
        print(isinstance(_allocator.get(), NullAllocator))
    """
    assert run_aliased(tmp_path, text) == ["True"]


def test_a_library_can_look_for_the_private_modules(tmp_path):
    text = """
        import importlib.util, triton
        print(*(importlib.util.find_spec(f"triton.{name}").name for name in ("_C.libtriton", "_utils")))
    """
    assert run_aliased(tmp_path, text) == ["triton._C.libtriton triton._utils"]


def test_a_module_that_is_loaded_from_its_spec_can_be_used(tmp_path):
    text = """
        import importlib.util, numpy as np, triton, triton.language as tl

        def loaded(name):
            spec = importlib.util.find_spec(name)
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module

        first, again = (loaded("triton.language.extra.libdevice") for _ in range(2))
        rsqrt = first.rsqrt

        @triton.jit
        def kernel(x):
            tl.store(x, rsqrt(tl.load(x)) + again.cbrt(8.0))

        x = np.full(1, 16, np.float32)
        kernel[(1,)](x)
        print(x[0], "rsqrt" in dir(first), hasattr(first, "no_such_function"))
    """
    assert run_aliased(tmp_path, text) == ["2.25 True False"]


def test_triton_can_be_imported_lazily(tmp_path):
    text = """
        import importlib.util, sys, minitri, numpy as np

        spec = importlib.util.find_spec("triton")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        triton = sys.modules["triton"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(triton)
        print(triton.cdiv(7, 2))
        minitri.alias_triton()
        import triton.language as tl
        from triton.runtime._allocation import NullAllocator

        @triton.jit
        def kernel(x):
            tl.store(x, 3)

        x = np.zeros(1, np.int32)
        kernel[(1,)](x)
        print(x[0])
    """
    assert run_aliased(tmp_path, text) == ["4", "3"]


def test_there_seems_to_be_a_distribution(tmp_path):
    text = """
        import importlib.metadata as metadata
        print(metadata.version("triton"), metadata.metadata("triton")["Summary"], metadata.version("attrs") > "2")
    """
    assert run_aliased(tmp_path, text) == ["3.9.0 minitri, standing in True"]


def test_a_child_whose_path_is_made_from_the_parents_has_the_alias(tmp_path):
    text = """
        import os, subprocess, sys
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        subprocess.run([sys.executable, "-c", "import triton; print(triton.__name__)"], env=environment)
    """
    assert run_aliased(tmp_path, text) == ["minitri"]


def test_accesses_are_traced_to_arguments(tmp_path):
    text = """
        import triton, triton.language as tl
        from triton.backends.compiler import GPUTarget

        @triton.jit
        def kernel(read, n, either, other, counted, disguised, unused):
            x = tl.load(read)
            tl.store(either if n == 2 else other, x)
            tl.atomic_add(counted, x)
            tl.store(disguised.to(tl.int64).to(tl.pointer_type(tl.int32)), 0)

        signature = dict.fromkeys(kernel.arg_names, "*i32") | {"n": "i32"}
        source = triton.compiler.ASTSource(kernel, signature, {"n": 2})
        module, found = source.make_ir(GPUTarget("cuda", 90, 32), None, {}, {}, None), []
        assert module.verify()
        module.walk(found.append)
        block, tensors = found[0].get_block(), [name for name in signature if name != "n"]
        names = {block.get_argument(at).id(): name for at, name in enumerate(tensors)}
        print(*[f"{op.get_name()}:{names[op.get_operand(0).id()]}" for op in found if op.get_num_operands()])
    """
    stores = "tt.store:either tt.store:other tt.load:counted tt.atomic_rmw:counted tt.store:disguised"
    assert run_aliased(tmp_path, text) == [f"tt.load:read {stores}"]


def test_a_kernel_for_inductors_cpp_wrapper_asks_nothing_of_its_launcher(tmp_path):
    text = """
        import struct, types, numpy as np, triton, triton.language as tl
        from minitri import sim
        from minitri.ir.launch import GUESSES

        @triton.jit
        def matmul(a, b, c, K, N):
            rows, columns = tl.program_id(0) * 128 + tl.arange(0, 128), (tl.program_id(1) * 128 + tl.arange(0, 128)) % N
            total = tl.zeros((128, 128), tl.float32)
            for start in range(0, K, 64):
                inner = start + tl.arange(0, 64)
                x = tl.load(a + rows[:, None] * K + inner[None, :])
                total = tl.dot(x, tl.load(b + inner[:, None] * N + columns[None, :]), total)
            tl.store(c + rows[:, None] * N + columns[None, :], total)

        signature = {"a": "*fp16", "b": "*fp16", "c": "*fp16", "K": "i32", "N": "i32"}
        source = triton.compiler.ASTSource(matmul, signature, {}, {(at,): [["tt.divisibility", 16]] for at in range(5)})
        for store_cubin in (False, True):
            matmul = types.SimpleNamespace(inductor_meta={"store_cubin": store_cubin})
            kernel = triton.compile(source, "sm_90a")
            needed = [guard for guard in kernel.program.requires if guard[0] not in GUESSES]
            print(kernel.num_warps, bool(needed), bool(kernel.program.tensor_maps))

        # All that Inductor's C++ does.
        a, b = (np.random.default_rng(0).integers(-2, 3, x).astype(np.float16) for x in ((256, 192), (192, 128)))
        memory = sim.Memory()
        c = np.zeros((256, 128), np.float16)
        parameters = struct.pack("QQQii", *(memory.map(x.reshape(-1).view(np.uint8)) for x in (a, b, c)), 192, 128)
        shape = (2, 1, 1), 32 * kernel.num_warps, kernel.metadata.shared
        sim.Kernel(kernel.asm["ptx"]).launch(memory, *shape, parameters)
        print(np.array_equal(c, a @ b))

        try:
            triton.compile(triton.compiler.ASTSource(source.fn, signature | {"a": "tensordesc<fp16[64, 64]>"}, {}))
        except TypeError as error:
            print("make_tensor_descriptor" in str(error))
    """
    assert run_aliased(tmp_path, text) == ["8 True True", "8 False False", "True", "True"]
