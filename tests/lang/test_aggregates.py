"""Aggregates, and the `with` statement that they can serve."""

import numpy as np
import pytest
from lang.building import assert_same, compute, define, kernel_of, sample

import minitri
import minitri.language as tl
from minitri.errors import CompilationError

X = sample(16)


@minitri.aggregate
class Mean:
    total: tl.tensor
    count: tl.tensor
    weight: tl.constexpr

    @minitri.constexpr_function
    def __init__(self, total, count, weight):
        self.total, self.count, self.weight = total, count, tl.constexpr(weight)

    @staticmethod
    @minitri.jit
    def of(x, weight: tl.constexpr):
        return Mean(x * weight, tl.full((), 1, tl.int32), weight)

    @minitri.jit
    def including(self, x):
        return Mean(self.total + x * self.weight, self.count + 1, self.weight)

    @minitri.jit
    def __add__(self, other):
        return self.including(other)

    @minitri.jit
    def __getitem__(self, offset):
        return self.total + offset

    @minitri.constexpr_function
    def length(self):
        return 2 * self.weight

    def unweighted(self, _semantic=None):
        return tl.mul(self.total, 1 / self.weight.value, _semantic=_semantic)


@tl.core._aggregate
class Nest:
    inner: Mean
    rest: tl.tuple

    def __init__(self, inner, _semantic=None):
        self.inner, self.rest = inner, tl.tuple((tl.arange(0, 4, _semantic=_semantic), tl.constexpr("name")))

    def spoil(self):
        self.rest = ()


def test_each_kind_of_method():
    text = "m = Mean.of(x, 4) + x\nm.unweighted(), m[m.count], tl.arange(0, m.length()), m.of(x, 2).total"
    assert_same(compute(text, x=X, Mean=Mean), [2 * X, 8 * X + 2, np.arange(8, dtype=np.int32), 2 * X])


def test_loops_and_branches_carry_the_tensors_and_keep_the_constants():
    text = """
    nest = Nest(Mean.of(x, 2))
    for i in range(n):
        if i % 2 == 0:
            nest = Nest(nest.inner.including(x + i))
    tl.static_assert(nest.rest[1] == "name")
    nest.inner.total, nest.inner.count, tl.arange(0, nest.inner.weight)
    """
    expected = [2 * (4 * X + 6), np.int32(4), np.int32([0, 1])]
    assert_same(compute(text, x=X, n=np.int32(5), Mean=Mean, Nest=Nest), expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("m.count = 3", "cannot be changed"),
        ("Nest(m).spoil()", "cannot be changed in place"),
        ("m.mean", "has no attribute `mean`"),
        ("Nest(m)[0]", "cannot be indexed"),
        ("for i in range(m.count):\n m = Nest(m)", "`m` starts as a run-time Mean"),
        ("for i in range(m.count):\n m = Mean.of(x, 3)", "the constant 2 but becomes the constant 3"),
    ],
)
def test_mistakes(text, cause):
    with pytest.raises(CompilationError, match=cause):
        compute(f"m = Mean.of(x, 2)\n{text}\nx", x=X, Mean=Mean, Nest=Nest)


@minitri.aggregate
class Place:
    at: tl.tensor

    @minitri.jit
    def __rsub__(self, other):
        return other - self.at

    @minitri.jit
    def __gt__(self, other):
        return self.at > other

    @minitri.jit
    def logical_and(self, other):
        return (self.at != 0) & other

    @minitri.jit
    def __not__(self):
        return self.at == 0


@minitri.aggregate
class Walk(Place):
    step: tl.constexpr = tl.constexpr(3)
    count: tl.tensor = 0

    @minitri.jit
    def onward(self):
        return tl.aggregate_replace(self, at=self.at + self.step, count=self.count + 1)


@minitri.aggregate
class Labelled(Mean):
    label: tl.constexpr = 7


def test_a_generated_init_takes_fields_in_order_by_name_or_by_default():
    text = """
    a, b, c = Walk(x), Walk(x, 2, 5), Walk(count=9, at=-x)
    tl.arange(0, b.step), a.at * a.step, a.count, b.count, c.at, c.count, Labelled(x, 1, 2).label
    """
    expected = [np.int32([0, 1]), 3 * X, np.int32(0), np.int32(5), -X, np.int32(9), np.int32(7)]
    assert_same(compute(text, x=X, Walk=Walk, Labelled=Labelled), expected)


def test_replacing_fields_in_a_loop_leaves_the_original():
    text = """
    first = walk = Walk(x)
    for i in range(n):
        walk = walk.onward()
    first.at, walk.at, walk.count, tl.aggregate_replace(Mean.of(x, 2), weight=4).unweighted()
    """
    assert_same(compute(text, x=X, n=np.int32(5), Walk=Walk, Mean=Mean), [X, X + 15, np.int32(5), X / 2])


def test_an_aggregate_answers_for_a_tensor_on_its_left_and_for_the_boolean_operators():
    text = "p = Walk(n)\nx - p, x < p, n > 1 and p, p and n > 9, not p"
    assert_same(compute(text, x=X, n=np.int32(5), Walk=Walk), [X - 5, X < 5, True, False, False])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Walk()", "`Walk` was given no `at`"),
        ("Walk(x, 1, 2, 3)", "was given 4 values for the fields .'at', 'step', 'count'."),
        ("Walk(x, at=x)", "was given `at` twice"),
        ("Walk(x, pace=1)", "has no field `pace`"),
        ("Walk(x, x)", "`step` of `Walk` is a constexpr, and was given a run-time"),
        ("tl.aggregate_replace(Walk(x), pace=1)", "has no field `pace`"),
        ("tl.aggregate_replace(x, at=x)", "needs an aggregate, not a run-time"),
        ("x * Walk(x)", "this operator does not apply"),
    ],
)
def test_mistakes_with_fields(text, cause):
    with pytest.raises(CompilationError, match=cause):
        compute(f"{text}\nx", x=X, Walk=Walk)


def test_the_cache_key_covers_defaults_and_the_host_can_replace():
    def result(size):
        names = define(
            f"@minitri.aggregate\nclass Tiling:\n    size: tl.constexpr = {size}\n    more: tl.constexpr = 0"
        )
        kernel, out = kernel_of("p, T: tl.constexpr", "tl.store(p, Tiling().size + T.more)", **names), np.int32([0])
        kernel[(1,)](out, tl.aggregate_replace(names["Tiling"](1), more=10))
        return out[0]

    assert [result(1), result(2)] == [11, 12]


def test_the_cache_key_covers_what_a_method_reaches_through_self():
    def result(step):
        text = f"""
        @tl.core._aggregate
        class Counter:
            at: tl.tensor
            def __init__(self, at):
                self.at = at
            @minitri.jit
            def following(self):
                return self.at + {step}
            @staticmethod
            @minitri.jit
            def after(at):
                return Counter(at).following()
        """
        kernel, out = kernel_of("p", "tl.store(p, Counter.after(tl.load(p)))", **define(text)), np.int32([10])
        kernel[(1,)](out)
        return out[0]

    assert [result(1), result(2)] == [11, 12]


def test_an_aggregate_of_constants_is_an_argument():
    @tl.core._aggregate
    class Tiling:
        size: tl.constexpr

        def __init__(self, size):
            self.size = tl.constexpr(size)

    kernel, out = kernel_of("p, T: tl.constexpr", "tl.store(p + tl.arange(0, T.size), T.size)"), np.zeros(4, np.int32)
    for size in (4, 2):
        kernel[(1,)](out, Tiling(size))
    assert out.tolist() == [2, 2, 4, 4]


@tl.core._aggregate
class Logged:
    log: tl.tensor

    def __init__(self, log):
        self.log = log

    @minitri.jit
    def __enter__(self):
        return tl.atomic_add(self.log, 1)

    @minitri.jit
    def __exit__(self, kind, error, traceback):
        tl.atomic_add(self.log + 1, 1)


def test_with_exits_on_every_path():
    @minitri.jit
    def kernel(log, n):
        last = -1
        for i in range(n):
            with Logged(log) as last:  # noqa: F811
                if i == 1:
                    continue
                if i == 3:
                    break
                tl.atomic_add(log + 2, 1)
        tl.store(log + 3, last)

    log = np.zeros(4, np.int32)
    kernel[(1,)](log, 9)
    assert log.tolist() == [4, 4, 2, 3]
