"""Runs the reference's programs one at a time, and lets one that waits give way to the others."""

import collections
import threading


class Turns:
    def __init__(self):
        self.current = 0
        self._queue = collections.deque()  # a semaphore for each unfinished program, with the running one's first
        self._errors = []

    def run_in_order(self, program, count):
        for number in range(count):
            self.current = number
            program()

    def interleave(self, program, count):
        """Each program has a thread, only so that it can stop halfway. The order is always the same."""
        self._queue.extend(threading.Semaphore(0) for _ in range(count))
        threads = [threading.Thread(target=self._run, args=(program, *each)) for each in enumerate(self._queue)]
        for thread in threads:
            thread.start()
        self._queue[0].release()
        for thread in threads:
            thread.join()
        if self._errors:
            raise self._errors[0]

    def pause(self):
        if len(self._queue) > 1:
            number = self.current
            self._queue.rotate(-1)
            own = self._queue[-1]
            self._queue[0].release()
            self._await(own, number)

    def _await(self, turn, number):
        turn.acquire()
        self.current = number
        if self._errors:
            raise InterruptedError("another program has failed")

    def _run(self, program, number, turn):
        try:
            self._await(turn, number)
            program()
        except Exception as error:
            self._errors.append(error)
        self._queue.popleft()
        if self._queue:
            self._queue[0].release()
