"""`print` in a kernel that is compiled."""

import numpy as np
import pytest
from lang.building import kernel_of

import minitri

pytestmark = pytest.mark.simulator


def printed(capfd, body, *arguments, parameters=""):
    kernel_of(parameters, body)[(1,)](*arguments)
    return sorted(line.removeprefix("pid (0, 0, 0) ") for line in capfd.readouterr().out.splitlines())


def test_a_block_needs_no_label(capfd):
    lines = printed(capfd, "print(tl.arange(0, 2)[:, None] * 10 + tl.arange(0, 3))")
    assert lines == [f"idx ({row}, {column}) {10 * row + column}" for row in range(2) for column in range(3)]


def test_a_label_and_blocks_print_as_in_triton(capfd):
    lines = printed(capfd, "print('x', tl.arange(0, 2), tl.arange(5, 7))")
    assert lines[:2] == ["idx (0) x: (operand 0) 0", "idx (0) x: (operand 1) 5"]


@pytest.mark.parametrize(
    ("dtype", "number", "specs"),
    [
        (np.float32, -2.625, [".2f", "10.3e", "<9.1f", "+g", ".2", "08.2F"]),
        (np.float16, 0.375, [".3f", "G"]),
        (np.int8, -7, ["", "d", "5", "<5d", "+04d", ".1f"]),
        (np.uint64, 2**63 + 10, ["", "d", "#x", "X", "o", "e"]),
        (np.uint16, 300, ["04x", " d"]),
    ],
)
def test_formats_mean_what_they_do_in_python(capfd, dtype, number, specs):
    fields = "|".join(f"{{x:{spec}}}" for spec in specs)
    lines = printed(capfd, f"x = tl.load(p)\nprint(f'100% {fields}|')", np.array([number], dtype), parameters="p")
    assert lines == [f"100% {'|'.join(format(number, spec) for spec in specs)}|"]


def test_scalars_constants_and_tuples_share_a_line_with_a_block(capfd):
    body = "x = tl.arange(0, 2)\nprint(f'{n=} {x.shape}', x, (x > 0, None), sep='; ', end='.\\n')"
    assert printed(capfd, body, 7, parameters="n") == [f"idx ({at}) n=7 (2,); {at}; ({at}, None)." for at in range(2)]


def test_a_block_of_another_shape_starts_another_line(capfd):
    lines = printed(capfd, "tl.device_print('a', tl.arange(0, 2), 'b', tl.arange(4, 7))")
    assert lines == ["idx (0) a 0", "idx (0) b 4", "idx (1) a 1", "idx (1) b 5", "idx (2) b 6"]


def test_no_line_has_more_values_than_printf_takes(capfd):
    lines = printed(capfd, "print(*[n + k for k in range(40)])", 100, parameters="n")
    assert [list(map(int, line.split())) for line in lines] == [[*range(100, 129)], [*range(129, 140)]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("print(f'{n:,}')", "cannot print in the format ','"),
        ("print(f'{n * 0.5:d}')", "the format 'd' does not apply to a run-time fp32"),
        ("text = f'{n}'", "unless it is itself an argument of `print`"),
        ("print(tl.make_block_ptr(p, (n,), (1,), (0,), (4,), (0,)))", "cannot be printed whole"),
        ("tl.device_print(n)", "first argument of `device_print`"),
    ],
)
def test_what_cannot_be_printed_is_refused_at_its_line(line, cause):
    with pytest.raises(minitri.CompilationError, match=cause) as raised:
        kernel_of("p, n", line)[(1,)](np.zeros(4), 7)
    assert raised.value.location.source_line().strip() == line
