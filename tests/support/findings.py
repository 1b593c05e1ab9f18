"""For tests of `minitri check`."""

import linecache

import numpy as np
import pytest

from minitri.check import Finding, checking


def ramp(*shape, dtype=np.float32):
    return np.arange(1, np.prod(shape) + 1).astype(dtype).reshape(shape)


def found(launch, **options):
    with checking(**options) as checker, pytest.raises(Finding) as caught:
        launch()
    assert checker.findings == [caught.value]
    return caught.value


def where(step):
    """The label in the comment on a step's line, and then its program, element and argument."""
    label = linecache.getline(step.own_location.file, step.line).partition("# ")[2].strip()
    return label, step.program, step.element, step.argument


def passed(launch, **options):
    """Gives the warnings of a check that finds no fault."""
    with checking(**options) as checker:
        launch()
    assert checker.launches and not checker.findings
    return checker.warnings
