"""What IPython prints for a mistake, and what a browser makes of the displays."""

import json

import numpy as np
import pytest
from support.browser import browsing, texts
from support.explained import FLOAT, explained
from support.kernels import run_python

import minitri
import minitri.language as tl
from minitri.check import checking

pytestmark = pytest.mark.simulator

SESSION = """
import contextlib, io, json, sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance(colors="nocolor")
shell.run_cell("import numpy as np, minitri, minitri.language as tl; x = np.zeros(128, np.float32)")
printed = []
for cell in json.loads(sys.argv[1]):
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(output):
        shell.run_cell(cell, store_history=True)
    printed.append(output.getvalue())
print(json.dumps(printed))
"""
TUNED = "minitri.autotune([minitri.Config({}, num_warps=n) for n in (2, 4)], [])(k)"
MISTAKES = [
    ("tl.lod(p)", "k[(1,)](x)", "tl.lod(p)\n    ^^^^^^\nCompilationError: `minitri.language` has no attribute `lod`"),
    ("tl.lod(p)", f"{TUNED}[(1,)](x)", "CompilationError: `minitri.language` has no attribute `lod`"),
    ("tl.store(p + tl.arange(0, 256), 1.0)", "k[(1,)](x)", "out of bounds of 'p'"),
    ("pass", "k[(1,)](x, num_warps=3)", "ValueError: num_warps must be a power of two"),
    ("pass", "k.explain([1.0])", "TypeError: argument 'p' is a list"),
    ("pass", "k[1](x)", "TypeError: the grid must be"),
]


def test_a_mistake_prints_a_few_lines(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("MINITRI_BACKEND", "sim")
    cells = [f"@minitri.jit\ndef k(p):\n    {body}\n{call}" for body, call, _ in MISTAKES]
    output, _ = run_python("-c", SESSION, json.dumps([*cells, "import traceback; traceback.print_last()"]))
    *short, whole = json.loads(output)
    for printed, (_, call, words) in zip(short, MISTAKES, strict=True):
        assert words in printed and call in printed and "Cell In[" in printed and len(printed.splitlines()) < 12
    assert "dispatch.py" in whole and "dispatch.py" not in "".join(short)


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with browsing(tmp_path_factory.mktemp("notebook")) as opened:
        yield opened


@minitri.jit
def strided(x_ptr, out_ptr):
    at = tl.arange(0, 128)
    tl.store(out_ptr + at, tl.load(x_ptr + 8 * at, at < 128))  # <img src=x>


@minitri.jit
def noisy(x_ptr):
    tl.device_print("<img src=x>", tl.load(x_ptr + tl.arange(0, 128)))


def test_a_diff_and_a_pass_are_shown_with_the_changed_words_marked(tab):
    step = explained("matmul")["number-loops"]
    page = tab.open(tab.save(step.diff._repr_html_()))
    assert texts(page, "div div") == step.diff.splitlines()[2:] and texts(page, "b") == ["{number=0}"]
    page = tab.open(tab.save(noisy.explain(FLOAT)["coalesce"]._repr_html_()))
    assert "Memory coalescing" in texts(page, "p")[0] and "bytes at a time" in texts(page, "li")[0]
    assert "<img src=x>" in page.text_content("body") and page.locator("img").count() == 0


def test_a_profile_is_shown_as_a_table(tab):
    with checking(profile=True) as checker:
        strided[(1,)](FLOAT, np.zeros(128, np.float32))
    (profile,) = checker.profiles.values()
    page = tab.open(tab.save(profile._repr_html_()))
    line = dict(zip(texts(page, "th"), texts(page, "tbody tr:first-child td"), strict=True))
    assert (line["bytes loaded"], line["bytes stored"], line["sector use"]) == ("512", "512", "22%")
    assert line["source"].endswith("# <img src=x>") and page.locator("img").count() == 0
