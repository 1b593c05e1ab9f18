"""PTX with a few pieces changed is a kernel, or an error that names a line."""

import random
import re

import pytest
from support.kernels import ROOT

from minitri.sim import Kernel, SimulationError

TEXT = (ROOT / "tests" / "ir" / "version1" / "softmax.ptx").read_text()
SEED = re.findall(r"\s+|[\w%$]+|.", TEXT)
PIECES = sorted({*SEED, "-1", "0", "9" * 30, '"', "/*", "//", "é"})


def test_damaged_text_is_a_kernel_or_an_error_with_a_line():
    rng, refused = random.Random(0), 0
    for _ in range(1000):
        pieces = list(SEED)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(pieces))
            pieces[at : at + rng.choice([0, 1, 1, 1, 5])] = [rng.choice(["", *rng.choices(PIECES, k=3)])]
        text = "".join(pieces)
        try:
            Kernel(text)
        except SimulationError as error:
            refused += 1
            has_no_entry = error.kind == "launch"
            assert has_no_entry or 1 <= error.ptx_line <= text.count("\n") + 1
    assert 500 < refused < 1000


def test_a_truncated_text_names_its_last_line():
    with pytest.raises(SimulationError, match="ends inside braces") as caught:
        Kernel(".entry cut()\n{\n  ret;\n")
    assert caught.value.ptx_line == 3
