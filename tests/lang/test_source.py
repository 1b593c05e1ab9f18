"""Source as people keep it, and the key that tells when it has changed."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest
from lang.building import build, define, kernel_of

import minitri
import minitri.language as tl
from minitri.errors import CompilationError

HEADER = "import minitri\nimport minitri.language as tl\n"
PLAIN = HEADER + "@minitri.jit\ndef kernel(out, N: tl.constexpr):\n    tl.store(out + tl.arange(0, N), 7)\n"
AWKWARD = '''
class Holder:
    if True:
        @staticmethod
        @minitri.jit(
            do_not_specialize=[],
        )
        def kernel(out,
  N: tl.constexpr):
            """A docstring
that comes back to the margin.
def not_this(): pass
            """
# and so does this comment
            tl.store(out + tl.arange(0, N), \\
7)
kernel = Holder.kernel
'''
FILES = {
    "crlf": PLAIN.replace("\n", "\r\n").encode(),
    "tabs": PLAIN.replace("    ", "\t").encode(),
    "bom": PLAIN.encode("utf-8-sig"),
    "latin_1": ("# coding: latin-1\n" + PLAIN.replace("7)", "7)  # café")).encode("latin-1"),
    "form_feed": PLAIN.replace("@", "\f\n# \u2028\n@").encode(),
    "no_last_newline": PLAIN.rstrip().encode(),
    "one_line": PLAIN.replace(":\n    ", ": ").encode(),
    "future": ("from __future__ import annotations\n" + PLAIN).encode(),
    "non_ascii": (PLAIN.replace("kernel", "核").replace("out", "выход") + "kernel = 核  # 🙂\n").encode(),
    "indented": (HEADER + AWKWARD).encode(),
}


def load(path, content):
    path.write_bytes(content)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def stored_by(kernel):
    out = np.zeros(4, np.int32)
    kernel[(1,)](out, 4)
    return out.tolist()


@pytest.mark.parametrize("name", FILES)
def test_files(name, tmp_path):
    assert stored_by(load(tmp_path / f"{name} é.py", FILES[name]).kernel) == [7] * 4


@pytest.mark.parametrize(
    "name", ["add", "ret", "entry", "_", "WARP_SZ", "function_name", "inlined_at", "vprintf", "smem"]
)
def test_names_that_ptx_also_uses(name):
    text = f"""
        @minitri.jit
        def {name}(reg, param: tl.constexpr):
            tl.store(reg + tl.arange(0, param), tl.max(tl.arange(0, 1024)))
    """
    assert stored_by(define(text)[name]) == [1023] * 4


def test_a_closure():
    def make(value):
        constant = tl.constexpr(value)

        @minitri.jit
        def kernel(out, N: tl.constexpr):
            tl.store(out + tl.arange(0, N), constant)

        return kernel

    assert (stored_by(make(1)), stored_by(make(2))) == ([1] * 4, [2] * 4)


def test_editing_the_file_later_changes_nothing(tmp_path):
    module = load(tmp_path / "edited.py", PLAIN.encode())
    (tmp_path / "edited.py").write_text("# gone\n")
    assert stored_by(module.kernel) == [7] * 4


def test_what_is_compiled_is_src():
    kernel = define(PLAIN)["kernel"]
    assert kernel.src.startswith("def kernel(") and stored_by(kernel) == [7] * 4
    kernel.src = kernel.src.replace("7", "8")
    assert stored_by(kernel) == [8] * 4
    kernel.src = kernel.src.replace("8)", "8")
    with pytest.raises(CompilationError, match=r"(?s)line 5.*invalid syntax"):
        stored_by(kernel)


def test_no_source():
    exec(PLAIN, namespace := {})
    with pytest.raises(CompilationError, match="kept no source for `kernel`.*in a file or a notebook cell"):
        stored_by(namespace["kernel"])


def test_carets_count_characters_and_not_bytes():
    with pytest.raises(CompilationError) as caught:
        build(kernel_of("", "größe = 'é' == ohne"))
    assert str(caught.value).splitlines()[2:4] == ["    größe = 'é' == ohne", "                   ^^^^"]


REACHING = """
    SCALE = tl.constexpr(2)
    OFFSET = 1

    @minitri.constexpr_function
    def size():
        return 4 + OFFSET

    @minitri.jit
    def inner(x):
        return x * SCALE + size()

    @minitri.jit
    def outer(x):
        return inner(x)

    @minitri.jit
    def unrelated(x):
        return x

    @minitri.jit
    def kernel(out):
        tl.store(out, outer(1))
"""


@pytest.mark.parametrize(
    ("change", "matters"),
    [
        ("SCALE = tl.constexpr(3)", True),
        ("SCALE = tl.constexpr(2.0)", True),
        ("OFFSET = 2", True),
        ("inner = unrelated", True),
        ("inner.src = inner.src.replace('*', '+')", True),
        ("SCALE = tl.constexpr(2)", False),
        ("unrelated.src += '# a comment'", False),
    ],
)
def test_the_key_covers_all_that_a_kernel_reaches(change, matters):
    names = define(REACHING)
    kernel = names["kernel"]
    before = kernel.cache_key
    exec(change, names)
    assert bool(kernel.changed_globals()) == (matters and ".src" not in change)
    kernel.forget_globals()
    assert (kernel.cache_key != before) == matters


def test_the_key_is_the_same_in_another_process(tmp_path):
    text = HEADER + "\n".join(line[4:] for line in REACHING.splitlines())
    module = load(tmp_path / "keyed.py", text.encode())
    script = f"import runpy; print(runpy.run_path({module.__file__!r})['kernel'].cache_key)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.strip() == module.kernel.cache_key


def test_raw_src_keeps_the_decorators_and_can_be_handed_on():
    kernel, other = kernel_of("p", "tl.store(p, 1)"), kernel_of("", "pass")
    other.raw_src = kernel.raw_src
    assert other.raw_src == ["@minitri.jit\n", "def kernel(p):\n", "    tl.store(p, 1)\n"]


def test_a_function_has_tritons_names_for_the_place_of_its_def(tmp_path):
    kernel = load(tmp_path / "placed.py", (HEADER + AWKWARD).encode()).kernel
    assert (kernel.file_name, kernel.def_file_line_number) == (str(tmp_path / "placed.py"), 10)
    assert kernel.def_file_col_number == 9


def test_a_rewritten_kernel_can_take_the_place_of_its_template(tmp_path):
    template = load(tmp_path / "template.py", (HEADER + AWKWARD).encode()).kernel
    kernel = kernel_of("out, N: tl.constexpr", "tl.store(out + tl.arange(0, N), tl.arange(0, N) * 8 // (8 - N))")
    kernel.file_name = template.file_name
    kernel.def_file_line_number = template.def_file_line_number + 2
    kernel.def_file_col_number = template.def_file_col_number
    out = np.zeros(4, np.int32)
    kernel[(1,)](out, 4)
    np.testing.assert_array_equal(out, np.arange(4) * 2)
    with pytest.raises(CompilationError) as refusal:
        kernel[(1,)](out, "four")
    place = refusal.value.location
    assert (place.file, place.line) == (str(tmp_path / "template.py"), 13)
    assert place.text.startswith(" " * 12 + "tl.store(")
