"""A launch runs the code that compiling afresh would give, whatever has changed in the Python around the kernel."""

import sys
import types

import numpy as np
import pytest
from support.kernels import load_module, run_python, write_module

import minitri
from minitri.lang.python import kernel as front_end
from minitri.runtime import compiler, translation
from minitri.runtime.dispatch import Dispatcher

HEADER = "import collections, dataclasses, enum, functools, math, os, types, typing\nimport numpy as np\n"
KERNEL = "\n@minitri.jit\ndef kernel(out_ptr, C: tl.constexpr = None):\n    tl.store(out_ptr, {})\n"
FUNCTION = "\n@minitri.constexpr_function\ndef value(*given):\n    {}\n"
HOLDER = "class Holder:\n    def __init__(self, n): self.n = n\n    def __repr__(self): return 'Holder'\n"


@pytest.fixture
def counts(fresh_cache, monkeypatch):
    """Counts the slow launches, and the runs of the front end and of the passes."""
    counted = {"slow": 0, "built": 0, "lowered": 0}

    def count(owner, attribute, name):
        original = getattr(owner, attribute)

        def counting(*arguments):
            counted[name] += 1
            return original(*arguments)

        monkeypatch.setattr(owner, attribute, counting)

    count(Dispatcher, "prepare", "slow")
    count(front_end, "build_guarded", "built")
    count(compiler, "lower", "lowered")
    return counted


def module_of(folder, definitions, expression):
    return load_module(write_module(folder, HEADER + definitions + KERNEL.format(expression)))


def stored(module, *arguments):
    out = minitri.zeros(1, np.float64)
    module.kernel[(1,)](out, *arguments)
    return out.numpy()[0]


def check_change(folder, counts, definitions, expression, change, argument="None"):
    """The kernel stores 2 until the change and 3 after it, and each is launched warm the second time."""
    module = module_of(folder, definitions, expression)
    for wanted in (2, 3):
        assert [stored(module, eval(argument, vars(module))) for _ in range(2)] == [wanted] * 2
        if wanted == 2:
            path = write_module(folder, change)  # a file, since a change may define a kernel's helper
            exec(compile(path.read_text(), path, "exec"), vars(module))
    assert counts == {"slow": 2, "built": 2, "lowered": 2}


@pytest.mark.parametrize(
    ("definitions", "expression", "change"),
    [
        ("N = tl.constexpr(2)", "N", "N.value = 3"),
        ("N = tl.constexpr([1, 2])", "N[1]", "N.value[1] = 3"),
        ("N = tl.constexpr({'n': [2]})", "N['n'][0]", "N.value['n'][0] = 3"),
        ("N = tl.constexpr({1: 0, 2: 0})", "len(N)", "N.value[3] = 0"),
        ("N = tl.constexpr({2: 0})", "max(N)", "N.value[3] = 0"),
        ("N = tl.constexpr(set())", "3 if N else 2", "N.value.add(1)"),
        ("N = tl.constexpr(set())", "2 + (1 in N)", "N.value.add(1)"),
        ("N = tl.constexpr({})", "N.get('n', 2)", "N.value['n'] = 3"),
        ("N = tl.constexpr({'y': 2})", "tl.maximum(0, **N)", "N.value['y'] = 3"),
        ("class A: n = 2", "A.n", "class A: n = 3"),
        ("class A: n = 2\nclass B(A): pass", "B.n", "A.n = 3"),
        ("class A: pass", "getattr(A, 'n', 2)", "A.n = 3"),
        ("class A: pass", "2 + hasattr(A, 'n')", "A.n = 0"),
        ("class A(enum.IntEnum): n = 2", "A.n.value", "class A(enum.IntEnum): n = 3"),
        ("m = types.ModuleType('m'); m.n = 2", "m.n", "m = types.ModuleType('m'); m.n = 3"),
        (HOLDER + "H = tl.constexpr(Holder(Holder(2)))", "H.n.n", "H.value.n.n = 3"),
        ("n = 2\nclass A(typing.NamedTuple):\n    n = property(lambda _: n)", "A().n", "n = 3"),
        ("", "min(2, 3)", "@minitri.jit\ndef min(a, b): return b"),
        ("@minitri.jit\ndef f(): return 2", "f()", "f.src = f.src.replace('2', '3')"),
        ("@minitri.jit\ndef f(): pass\nf.n = 2", "f.n", "f.n = 3"),
        ("T = {0: 2}\n@tl.core.builtin\ndef f(_semantic=None): return T[0]", "f()", "T[0] = 3"),
        ("T = {0: 2}\n@tl.core.builtin\ndef f(): return tl.full((), T[0], tl.int32)", "f()", "T[0] = 3"),
        (
            "N = 2\n@tl.core._aggregate\nclass A:\n    n: tl.constexpr\n    def __init__(self): self.n = N",
            "A().n",
            "N = 3",
        ),
    ],
)
def test_what_a_kernel_reads(tmp_path, counts, definitions, expression, change):
    check_change(tmp_path, counts, definitions, expression, change)


@pytest.mark.parametrize(
    ("definitions", "body", "change"),
    [
        ("N = 2", "return N", "N = 3"),
        ("N = 2\ndef inner(): return [N for _ in 'a'][0]", "return inner()", "N = 3"),
        ("T = {'n': 2}", "return T['n']", "T['n'] = 3"),
        ("T = np.array([2])", "return int(T[0])", "T[0] = 3"),
        ("S = types.SimpleNamespace(n=2)", "return S.n", "S.n = 3"),
        ("class A: n = 2", "return A.n", "A.n = 3"),
        ("def f(): return f.n\nf.n = 2", "return f()", "f.n = 3"),
        ("def f(table=[2]): return table[0]", "return f()", "f.__defaults__[0][0] = 3"),
        ("N = 2", "return globals()['N']", "N = 3"),
        ("", "return int(os.environ['MINITRI_TEST_N'])", "os.environ['MINITRI_TEST_N'] = '3'"),
        ("", "import a_package; return a_package.n", "import a_package; a_package.n = 3"),
        ("f = (lambda n: lambda: n)(2)", "return f()", "f.__closure__[0].cell_contents = 3"),
        ("N = 2\nf = functools.cache(lambda: N)", "return f()", "N = 3; f.cache_clear()"),
    ],
)
def test_what_a_constexpr_function_reads(tmp_path, counts, monkeypatch, definitions, body, change):
    monkeypatch.setenv("MINITRI_TEST_N", "2")
    monkeypatch.setitem(sys.modules, "a_package", types.SimpleNamespace(n=2))
    check_change(tmp_path, counts, definitions + FUNCTION.format(body), "value()", change)


@pytest.mark.parametrize(
    ("body", "expression"),
    [
        ("return Holder(T[0])", "value().n"),
        ("return np.array(T)", "value()[0]"),
        ("return {'n': T[0]}", "value()['n']"),
        ("n = T[0]; return lambda: n", "value()()"),
    ],
)
def test_a_result_that_is_made_anew_at_each_call(tmp_path, counts, body, expression):
    check_change(tmp_path, counts, HOLDER + "T = [2]" + FUNCTION.format(body), expression, "T[0] = 3")


HIDDEN = (
    "@dataclasses.dataclass(frozen=True)\nclass Hidden:\n    n: int = dataclasses.field(repr=False, compare=False)\n"
)
TAGS = "class Tag: pass\nA = tl.constexpr(Tag())\nx = Tag()"


@pytest.mark.parametrize(
    ("definitions", "argument", "expression", "change"),
    [
        (HOLDER + "x = Holder(2)", "x", "C.n", "x = Holder(3)"),
        (HOLDER + "x = Holder(2)", "x", "C.n", "x.n = 3"),
        (HOLDER + "x = Holder(2)" + FUNCTION.format("return given[0].n"), "x", "value(C)", "x.n = 3"),
        (HIDDEN + "n = 2", "Hidden(n)", "C.n", "n = 3"),
        ("x = {'n': 2}", "x", "C['n']", "x['n'] = 3"),
        ("x = [2]", "x", "C[0]", "x[0] = 3"),
        (TAGS, "x", "3 if C is A else 2", "x = A.value"),
        ("N = tl.constexpr(2)\n@minitri.jit\ndef f(): return N", "(f,)", "C[0]()", "N = tl.constexpr(3)"),
    ],
)
def test_what_is_read_from_an_argument(tmp_path, counts, definitions, argument, expression, change):
    check_change(tmp_path, counts, definitions, expression, change, argument)


def test_a_setting_of_minitris_own(tmp_path, counts):
    with minitri.knobs.autotuning.scope():
        minitri.knobs.autotuning.print = False
        function = FUNCTION.format("return 2 + minitri.knobs.autotuning.print")
        module = module_of(tmp_path, function, "value()")
        assert stored(module) == 2
        minitri.knobs.autotuning.print = True
        assert stored(module) == 3


def test_what_was_not_read_may_change(tmp_path, counts):
    definitions = "T = {'n': 2, 'other': 0}\nUNUSED = tl.constexpr(0)\nmax = 0" + FUNCTION.format("return T['n']")
    module = module_of(tmp_path, definitions, "max(value(), 1) if C is None else UNUSED")
    for number in range(3):
        module.T["other"] = module.UNUSED = module.max = number
        assert stored(module) == 2
    assert counts == {"slow": 1, "built": 1, "lowered": 1}


def test_going_back_to_a_value_finds_its_kernel(tmp_path, counts):
    module = module_of(tmp_path, "class A: n = 0", "A.n")
    for module.A.n in (2, 3, 2, 3):
        assert stored(module) == module.A.n
    assert counts["lowered"] == 2


def test_a_function_of_its_arguments_alone_is_not_run_at_a_launch(tmp_path, counts, capsys):
    body = "print('ran'); return max(minitri.cdiv(given[0], SIZE), int(math.log2(tl.float32.primitive_bitwidth)))"
    module = module_of(tmp_path, "SIZE = 2" + FUNCTION.format(body), "value(C)")
    assert [stored(module, 20) for _ in range(3)] == [10] * 3
    assert capsys.readouterr().out == "ran\n"


def test_a_function_that_never_repeats_itself_does_not_compile_at_each_launch(tmp_path, counts):
    module = module_of(tmp_path, "numbers = iter(range(2, 99))" + FUNCTION.format("return next(numbers)"), "value()")
    assert [stored(module) for _ in range(3)] == [2] * 3


@pytest.mark.parametrize(
    "definition",
    [
        FUNCTION.format("global calls; calls += 1; return 2"),
        "def count(): global calls; calls += 1" + FUNCTION.format("count(); return calls * 0 + 2"),
        "@tl.core.builtin\ndef value(): global calls; calls += 1; return tl.full((), 2, tl.int32)",
        "def make(n):\n    def f():\n        nonlocal n; n += 1; return 2\n    return f\n"
        "value = minitri.constexpr_function(make(0))",
    ],
)
def test_a_function_that_counts_its_calls_stays_warm(tmp_path, counts, definition):
    module = module_of(tmp_path, f"calls = 0\n{definition}", "value() + value()")
    assert [stored(module) for _ in range(3)] == [4] * 3
    assert counts["slow"] == 1


def test_a_function_is_run_again_for_the_kernels_own_target(tmp_path, counts):
    module = module_of(
        tmp_path, "T = [0]" + FUNCTION.format("return tl.target_info.current_target().arch + T[0]"), "value()"
    )
    out = minitri.zeros(1, np.int32)
    for _ in range(2):
        module.kernel[(1,)](out, arch="sm_80")
    assert out.numpy()[0] == 80 and counts["slow"] == 1


def test_a_read_that_now_fails_is_reported_at_its_line(tmp_path, counts):
    module = module_of(tmp_path, "class A: n = 2", "A.n")
    assert stored(module) == 2
    del module.A.n
    with pytest.raises(minitri.CompilationError, match=r"(?s)A\.n.*has no attribute `n`"):
        stored(module)


def test_new_objects_share_a_kernel_and_do_not_pile_up(tmp_path, counts, monkeypatch):
    monkeypatch.setattr(translation, "_REMEMBERED", 3)
    module = module_of(tmp_path, HOLDER, "C.n")
    assert [stored(module, module.Holder(2)) for _ in range(6)] == [2] * 6
    assert counts["lowered"] == 1 and len(module.kernel.translations) == 3


def test_a_variant_is_of_the_kernel_that_it_came_from(tmp_path, counts):
    module = module_of(tmp_path, "class A: n = 2", "A.n")
    out = minitri.zeros(1, np.float64)
    compiled = module.kernel[(1,)](out)
    module.A.n = 3
    compiled.without("cse")[(1,)](out.zero_())
    assert out.numpy()[0] == 2 and stored(module) == 3


SWEEP = """
import sys, numpy as np
from minitri.runtime import compiler
CONFIG = {"scale": 2}
@minitri.constexpr_function
def scale(): return CONFIG["scale"]
@minitri.jit
def kernel(out_ptr, BLOCK: tl.constexpr): tl.store(out_ptr + tl.arange(0, BLOCK), scale())
lower = compiler.lower
compiler.lower = lambda *arguments: print("compiled") or lower(*arguments)
out = np.zeros(64, np.int32)
kernel[(1,)](out, 32)
CONFIG["scale"] = int(sys.argv[1])
kernel[(1,)](out, 64)
print(out[0])
"""


def test_one_process_does_not_poison_the_disk_cache_for_the_next(tmp_path, fresh_cache):
    path = write_module(tmp_path, SWEEP)
    outputs = [run_python(path, scale, MINITRI_BACKEND="sim", MINITRI_ASSEMBLE="0")[0].split() for scale in (3, 2)]
    assert outputs == [["compiled", "compiled", "3"], ["compiled", "2"]]


def test_the_cache_key_stays_when_a_kernel_moves_and_follows_its_globals(tmp_path):
    first = module_of(tmp_path, "N = tl.constexpr(2)", "N")
    moved = module_of(tmp_path, "N = tl.constexpr(2)\n\n\n", "N")
    assert first.kernel.cache_key == moved.kernel.cache_key
    moved.N = minitri.language.constexpr(3)
    assert first.kernel.cache_key != moved.kernel.cache_key
