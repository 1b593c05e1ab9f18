"""Runs a case on a full device, many times.

The first launch's first two replicas are kept, and the host compares them with NumPy. The device compares every replica
of every launch with those two, bit for bit. So a kernel costs one copy to the device and two from it.

The arena holds, in this order: the verdicts, the kept image, the arrays that are only read, the table of chunks, the
image that each launch starts from, and the replicas of the written arrays.
"""

import math

import attrs
import numpy as np

from minitri.driver import backend

from . import arena
from .arena import CHUNK, NO_DIFFERENCE
from .case import MARGIN, Sharing, assert_right, defined
from .reference import NOBODY
from .replicas import PERIOD, replicate, second_variant

_BYTES_USED = 2 << 20  # for each multiprocessor: what a launch may have to reset and compare
_BYTES_SPANNED = 12 << 20  # the same with the gaps, which cost no time
_ARENA = arena.Arena()


@attrs.frozen
class Effort:
    launches: int
    warps: int  # that a launch has for each multiprocessor, which runs at most 64 at once

    @staticmethod
    def for_device(launches=None, warps=None):
        usual = Effort(2, 12) if backend.uses_simulator() else Effort(20, 256)
        return Effort(launches or usual.launches, warps or usual.warps)


def _padded(data):
    data = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
    return np.pad(data, (0, -len(data) % CHUNK))


class _Copy:
    """One copy of an array, as whole chunks of bytes."""

    def __init__(self, array, name, variants):
        self.array = array
        self.name = name
        self.variants = variants
        self.dtype = variants[0].dtype
        self.is_written = array.sharing > Sharing.ORDERLY or any(each.written.any() for each in variants)
        self.length = max(each.used for each in variants) + MARGIN
        self.nbytes = -(-(array.skew + self.length) * self.dtype.itemsize // CHUNK) * CHUNK
        self.start = None  # of the first copy, in the arena
        for each in variants:
            each.reserve(self.length)

    def chunks(self, values):
        return _padded(np.concatenate([np.zeros(self.array.skew, self.dtype), values[: self.length]])).reshape(
            -1, CHUNK
        )

    def elements(self, chunks):
        return chunks.reshape(-1).view(self.dtype)[self.array.skew :][: self.length]

    def watched(self):
        """The chunks in or next to which the kernel touches anything. Generated arrays are mostly gaps."""
        touched = np.zeros(self.nbytes // CHUNK, bool)
        for each in self.variants:
            touched[(np.flatnonzero(each.users != NOBODY) + self.array.skew) * self.dtype.itemsize // CHUNK] = True
        touched[0] |= not touched.any()
        return np.flatnonzero(np.convolve(touched, [1, 1, 1])[1:-1])


class Soak:
    def __init__(self, case, memories, effort, varies=True):
        """Unless `varies`, all replicas read the same inputs, so that those are addressed exactly as generated."""
        others, varied = second_variant(case, memories) if varies else (memories, set())
        copies = [_Copy(array, name, (memories[array], others[array])) for array, name in case.arrays.items()]
        self.effort = effort
        self.written = [copy for copy in copies if copy.is_written]
        self.read = {copy: PERIOD if copy.array in varied else 1 for copy in copies if not copy.is_written}
        self.chunks = [(copy, chunk) for copy in self.written for chunk in copy.watched()]
        self.replicas = self._replica_count(case)
        self.counts = self.read | dict.fromkeys(self.written, self.replicas)
        pitches = {each.array: each.nbytes // each.dtype.itemsize for each in copies if self.read.get(each) != 1}
        self.case = replicate(case, self.replicas, pitches, {copy.array for copy in self.written})

    def _replica_count(self, case):
        multiprocessors = backend.current_device().properties.multiprocessors
        programs = math.prod(case.grid)
        if case.resident:
            return multiprocessors * case.resident // programs
        wanted = -(-multiprocessors * self.effort.warps // (case.options["num_warps"] * programs))
        affordable = multiprocessors * _BYTES_USED // max(len(self.chunks) * CHUNK, 1)
        fitting = multiprocessors * _BYTES_SPANNED // max(sum(copy.nbytes for copy in self.written), 1)
        return max(min(wanted, affordable, fitting, 65535 // (*case.grid, 1, 1)[2]), 2)

    def run(self):
        """Gives the compiled kernel. Raises AssertionError at the first difference."""
        self._lay_out()
        arrays = {
            copy.array: _ARENA.part(copy.start, count * copy.nbytes, copy.dtype)[copy.array.skew :]
            for copy, count in self.counts.items()
        }
        given = self.case.pointing_into(arrays)
        arguments = [given.get(each, each) for each in self.case.arguments.values()]
        grid = len(self.chunks), self.replicas
        places = self.parts["words"], self.parts["table"]
        with defined(self.case.source) as kernel, self.case.tolerated():
            for launch in range(self.effort.launches):
                arena.spread[grid](*places, self.parts["initial"])
                compiled = kernel[self.case.grid](*arguments, **self.case.options)
                if launch == 0:
                    arena.keep[len(self.chunks), min(self.replicas, 2)](*places, self.parts["kept"])
                verdict = self.parts["verdicts"][2 * launch :]
                arena.compare[grid](*places, self.parts["kept"], self.parts["is_compared"], verdict)
                # A kernel whose spins give up is slow, so it is not launched again.
                if launch in (0, self.effort.launches - 1):
                    self._judge(compiled)
        return compiled

    def _lay_out(self):
        images = [
            [copy.chunks(copy.variants[variant].before)[copy.watched()] for copy in self.written] for variant in (0, 1)
        ]
        initial = np.concatenate([np.empty((0, CHUNK), np.uint8), *images[0], *images[1]])
        sections = {"verdicts": np.array([0, NO_DIFFERENCE.value] * self.effort.launches, np.int64), "kept": initial}
        for copy, count in self.read.items():
            variants = [copy.chunks(each.before) for each in copy.variants]
            sections[copy] = np.stack([variants[number % 2] for number in range(count)])
        sections["table"] = np.zeros((len(self.chunks), 2), np.int32)
        sections["is_compared"] = np.array(
            [copy.array.sharing < Sharing.UNDETERMINED for copy, _ in self.chunks], np.int32
        )
        sections["initial"] = initial

        self.spans = {}
        end = 0
        for name, data in sections.items():
            self.spans[name] = slice(end, end + data.nbytes)
            end += -(-data.nbytes // CHUNK) * CHUNK
        for copy in self.read:
            copy.start = self.spans[copy].start
        for copy in self.written:
            copy.start = end
            end += self.replicas * copy.nbytes
        for row, (copy, chunk) in zip(sections["table"], self.chunks):
            row[:] = (copy.start + chunk * CHUNK) // 4, copy.nbytes // 4

        _ARENA.reserve(end)
        self.uploaded = np.concatenate([_padded(data) for data in sections.values()])
        _ARENA.upload(self.uploaded)
        self.parts = {"words": _ARENA.part(0, end, np.int32)}
        for name in "verdicts", "kept", "table", "is_compared", "initial":
            span = self.spans[name]
            self.parts[name] = _ARENA.part(
                span.start, span.stop - span.start, np.int64 if name == "verdicts" else np.int32
            )

    def _judge(self, compiled):
        try:
            self._compare(_ARENA.download(self.spans["table"].start))
        except AssertionError as error:
            if self.case.resident and not backend.uses_simulator():
                needs = (
                    f"{compiled.metadata.threads} threads, {compiled.n_regs} registers, {compiled.metadata.shared} B"
                )
                error.args = (f"{error} ({self.case.resident} programs must fit, each of {needs})",)
            raise

    def _compare(self, downloaded):
        kept = downloaded[self.spans["kept"]].reshape(2, -1, CHUNK)
        for variant in range(min(self.replicas, 2)):
            self._compare_with_numpy(kept[variant], variant)
        verdicts = downloaded[self.spans["verdicts"]].view(np.int64).reshape(-1, 2)
        if verdicts[:, 0].any():
            raise AssertionError(self._describe(verdicts, kept))
        for copy in self.read:
            span = self.spans[copy]
            assert np.array_equal(downloaded[span], self.uploaded[span]), f"`{copy.name}` is only read, but has changed"

    def _compare_with_numpy(self, kept, variant):
        done = 0
        for copy in self.written:
            watched = copy.watched()
            memory = copy.variants[variant]
            chunks = copy.chunks(memory.values)
            chunks[watched] = kept[done : done + len(watched)]
            done += len(watched)
            if copy.array.sharing < Sharing.UNDETERMINED:
                assert_right(copy.name, copy.elements(chunks), memory)

    def _describe(self, verdicts, kept):
        launches = np.flatnonzero(verdicts[:, 0])
        count, first = map(int, verdicts[launches[0]])
        row, replica, word = np.unravel_index(first >> 32, (len(self.chunks), self.replicas, CHUNK // 4))
        copy, chunk = self.chunks[row]
        right = kept[replica % PERIOD % 2, row]
        found = right.copy()
        found.view(np.uint32)[word] = first % 2**32
        at = np.flatnonzero(found != right)[0] // copy.dtype.itemsize
        index = chunk * CHUNK // copy.dtype.itemsize + at - copy.array.skew
        return (
            f"`{copy.name}`[{index}] is {found.view(copy.dtype)[at]}, not {right.view(copy.dtype)[at]}, in replica "
            f"{replica} of {self.replicas}; {count} words differ in launch {launches[0]}"
            + f", and some in {len(launches) - 1} later ones"
            * (len(launches) > 1)
        )
