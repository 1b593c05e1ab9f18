"""Happens-before between blocks, which only a release and an acquire can give.

A *team* is a block, or a cluster of them, and `clocks.py` orders the threads within one. Between teams there are vector
clocks with one time for each team. They travel in three steps:

    release    A fence, or the first half of a releasing write, notes which of its team's accesses the thread follows.
    publish    A strong write leaves the team's clock at its address.
    observe    A strong read takes the clock that it finds there. It *acquires* it too if it says so, or at a fence.

What a thread has taken is known to the others of its team only once a barrier orders them after it.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import attrs
import numpy as np

from minitri.sim.clocks import ORDERED, Clocks
from minitri.sim.lanes import WARP
from minitri.sim.types import Array

_MOST_NEWS = 64
"""Beyond this many, the oldest counts as known to the whole team, so that a spin takes no more and more memory."""


class Clock(NamedTuple):
    """A time for each team from `first` on. It is never changed, and so may be shared."""

    first: int
    times: Array

    def join(self, other: Clock) -> Clock:
        if other is self or other is _EMPTY:
            return self
        if self is _EMPTY:
            return other
        first = min(self.first, other.first)
        times = np.zeros(max(each.first + len(each.times) for each in (self, other)) - first, np.int32)
        for each in (self, other):
            part = times[each.first - first :][: len(each.times)]
            np.maximum(part, each.times, out=part)
        return Clock(first, times)

    def at(self, teams: Array) -> Array:
        index = teams - self.first
        return np.where((index >= 0) & (index < len(self.times)), self.times.take(index, mode="clip"), 0)


_EMPTY = Clock(0, np.zeros(1, np.int32))


class Semantics(NamedTuple):
    """What an access does for other teams. One of a scope narrower than the GPU does nothing."""

    observes: bool = False
    acquires: bool = False
    publishes: bool = False
    releases: bool = False


class _News(NamedTuple):
    """A clock that some lanes have taken, and the rest of their team may not yet know."""

    clock: Clock
    is_acquired: bool
    lanes: Array
    time: int

    def reaches(self, clocks: Clocks, lanes: Array) -> Array:
        first = self.lanes[0] - self.lanes[0] % clocks.team
        known = clocks.by_team[first // clocks.team, :, ORDERED]
        reached: Array = (known[:, self.lanes - first] >= self.time).any(axis=1).repeat(WARP)
        reached[self.lanes - first] = True
        result: Array = reached[lanes - first]
        return result

    def reaches_all(self, clocks: Clocks) -> bool:
        known = clocks.by_team[self.lanes[0] // clocks.team, :, ORDERED]
        return bool(known[:, self.lanes % clocks.team].max(axis=1).min() >= self.time)


@attrs.define
class _Knowledge:
    observed: Clock = _EMPTY
    acquired: Clock = _EMPTY
    """These two are known to every thread of the team."""
    news: list[_News] = attrs.Factory(list)
    released: Clock | None = None

    def learn(self, clocks: Clocks, news: _News) -> None:
        """Take in something new, and merge what has reached every thread since the last time."""
        earlier = self.news
        self.news = []
        for position, each in enumerate(earlier):
            if position < len(earlier) - _MOST_NEWS or (each.time < news.time and each.reaches_all(clocks)):
                self.observed = self.observed.join(each.clock)
                self.acquired = self.acquired.join(each.clock) if each.is_acquired else self.acquired
            else:
                self.news.append(each)
        self.news.append(news)

    def has(self, news: _News) -> bool:
        return any(
            each.clock is news.clock and each.is_acquired >= news.is_acquired and np.array_equal(each.lanes, news.lanes)
            for each in self.news
        )

    def observed_by(self, clocks: Clocks, lanes: Array) -> Clock:
        clock = self.observed
        for each in self.news:
            if each.reaches(clocks, lanes).any():
                clock = clock.join(each.clock)
        return clock


class Releases:
    """What the teams of a launch have left for each other."""

    def __init__(self) -> None:
        self.left: dict[int, Clock] = {}
        """By address."""
        self.last_access = 0
        """The time of the latest load or store. A release has nothing to say about later times."""
        self._times: defaultdict[int, list[int]] = defaultdict(list)
        self._rows: defaultdict[int, list[Array]] = defaultdict(list)

    def note(self, team: int, time: int, row: Array) -> None:
        """A release at this time follows each thread of the team up to the time in `row`."""
        rows = self._rows[team]
        row = np.minimum(row, self.last_access)
        if not rows or (row > rows[-1]).any():
            rows.append(np.maximum(row, rows[-1]) if rows else row)
            self._times[team].append(time)

    def covered(self, teams: Array, until: Array, threads: Array) -> Array:
        """For each thread, the time up to which the releases of its team, until then, follow it."""
        times = np.zeros(len(teams), np.int32)
        for pair in np.unique(teams << 32 | until).tolist():
            team, time = divmod(pair, 1 << 32)
            if count := bisect.bisect(self._times[team], time):
                rows = (teams == team) & (until == time)
                times[rows] = self._rows[team][count - 1][threads[rows]]
        return times


class Ordering:
    """What the teams of one batch know. Lanes are the batch's, and teams are numbered through the grid."""

    def __init__(self, releases: Releases, clocks: Clocks, first_team: int) -> None:
        self._releases = releases
        self._clocks = clocks
        self._first_team = first_team
        self._teams: defaultdict[int, _Knowledge] = defaultdict(_Knowledge)

    def fence(self, lanes: Array) -> None:
        clocks = self._clocks
        for team, rows in self._by_team(lanes):
            knowledge = self._teams[team]
            own = lanes[rows]
            taken = [(each.clock, own[each.reaches(clocks, own)]) for each in knowledge.news if not each.is_acquired]
            for clock, reached in [(knowledge.observed, own), *taken]:
                if clock is not _EMPTY and len(reached):
                    knowledge.learn(clocks, _News(clock, True, reached, clocks.now))
            self._release(team, own)

    def synchronise(self, semantics: Semantics, lanes: Array, addresses: Array) -> None:
        """Strong accesses, in the order in which they take effect."""
        left = self._releases.left
        if not (left or semantics.releases or self._teams):
            return
        for team, rows in self._by_team(lanes):
            places = addresses[rows].tolist()
            found = [left.get(place, _EMPTY) for place in places]
            distinct = {id(clock): clock for clock in found}
            for clock in distinct.values():
                if semantics.observes and clock is not _EMPTY:
                    readers = lanes[rows][[each is clock for each in found]]
                    news = _News(clock, semantics.acquires, readers, self._clocks.now)
                    if not self._teams[team].has(news):
                        self._teams[team].learn(self._clocks, news)
            if semantics.releases:
                self._release(team, np.sort(lanes[rows]))
            if semantics.publishes and (released := self._teams[team].released):
                # A write passes on what earlier ones left, whether or not it acquires that.
                own = released.join(Clock(team, np.array([self._clocks.now], np.int32)))
                joined = {key: own.join(clock) for key, clock in distinct.items()}
                left.update(zip(places, (joined[id(clock)] for clock in found), strict=True))

    def known_times(self, lanes: Array, others: Array, needs_acquire: bool) -> Array:
        """For each lane, the latest time that it has heard of from the other team beside it."""
        times = np.zeros(len(lanes), np.int32)
        for team, rows in self._by_team(lanes):
            knowledge = self._teams[team]
            known = (knowledge.acquired if needs_acquire else knowledge.observed).at(others[rows])
            for each in knowledge.news:
                if each.is_acquired or not needs_acquire:
                    known = np.maximum(known, each.clock.at(others[rows]) * each.reaches(self._clocks, lanes[rows]))
            times[rows] = known
        return times

    def _release(self, team: int, lanes: Array) -> None:
        clocks = self._clocks
        knowledge = self._teams[team]
        message = clocks.blank()
        clocks.release(message, lanes)
        self._releases.note(team, clocks.now, message[ORDERED, : clocks.team])
        knowledge.released = knowledge.observed_by(clocks, lanes).join(knowledge.released or _EMPTY)

    def _by_team(self, lanes: Array) -> Iterator[tuple[int, slice]]:
        """Each run of lanes that belong to one team."""
        teams = lanes // self._clocks.team
        edges = [0, *(np.flatnonzero(teams[1:] != teams[:-1]) + 1).tolist(), len(lanes)]
        for start, end in zip(edges, edges[1:], strict=False):
            yield self._first_team + int(teams[start]), slice(start, end)
