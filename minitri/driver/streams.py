"""Streams and events, with which work is overlapped and timed. Their methods are named as torch's are."""

from __future__ import annotations

import operator
import warnings
import weakref
from typing import Any

from minitri.driver.backend import current_stream, device_number, enter_place, leave_place, stream_handle
from minitri.driver.device import Device


def _device(device: Device | int | None) -> Device:
    if isinstance(device, Device):
        return device
    return device_number(None if device is None else operator.index(device))


def _check_same_kind(what: str, theirs: Device, ours: Device) -> None:
    if theirs.is_simulated != ours.is_simulated:
        raise ValueError(f"a stream on {ours} cannot wait for {what} on {theirs}")


class Stream:
    """A queue of work on a device. The work of one stream runs in order, and that of two streams may overlap.

    Within `with stream:`, this thread's launches and array operations go to the stream, and to its device. A single
    launch takes it as `stream=stream`. Every `Stream` waits for the default stream's earlier work, and the reverse.
    """

    def __init__(self, device: Device | int | None = None) -> None:
        self.device = _device(device)
        self.handle = self.device.take_stream()
        weakref.finalize(self, self.device.return_stream, self.handle).atexit = False

    def __enter__(self) -> Stream:
        enter_place((self.device, self.handle))
        return self

    def __exit__(self, *error: object) -> None:
        leave_place()

    def synchronize(self) -> None:
        """Wait until all that the stream was given has finished."""
        self.device.finish_stream(self.handle, wait=True)

    def query(self) -> bool:
        """Whether all that the stream was given has finished."""
        return self.device.finish_stream(self.handle, wait=False)

    def record_event(self, event: Event | None = None) -> Event:
        """Record an event, or a new one, after the work that the stream has now."""
        return (Event(self.device) if event is None else event).record(self)

    def wait_event(self, event: Event) -> None:
        """Have the stream's later work wait for an event. The host does not wait."""
        _check_event(event, "wait for")
        _check_same_kind("an event", event.device, self.device)
        self.device.await_event(self.handle, event.handle)

    def wait_stream(self, stream: Any) -> None:
        """Have the stream's later work wait for what another has now. That may be torch's or CuPy's, on this device."""
        home = stream.device if isinstance(stream, Stream) else self.device
        _check_same_kind("a stream", home, self.device)
        home.order_across(stream_handle(stream), self.device, self.handle)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle  # the protocol's version comes first

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a stream cannot be copied or pickled")

    def __repr__(self) -> str:
        return f"Stream(device={self.device}, handle={self.handle:#x})"


class Event:
    """A point in a stream, which can be waited for and timed."""

    def __init__(self, device: Device | int | None = None, *, enable_timing: bool = True) -> None:
        self.device = _device(device)
        self.is_timed = enable_timing
        self.is_recorded = False
        self.handle = self.device.create_event(enable_timing)
        weakref.finalize(self, self.device.destroy_event, self.handle).atexit = False

    def record(self, stream: Any = None) -> Event:
        """Put the event after the work that a stream has now, by default the current one. It gives the event."""
        if isinstance(stream, Stream) and stream.device is not self.device:
            raise ValueError(f"an event on {self.device} cannot be recorded in a stream on {stream.device}")
        self.device.record_event(self.handle, current_stream(self.device) if stream is None else stream_handle(stream))
        self.is_recorded = True
        return self

    def synchronize(self) -> None:
        """Wait until the work before the event has finished."""
        _check_event(self, "wait for")
        self.device.finish_event(self.handle, wait=True)

    def query(self) -> bool:
        """Whether the work before the event has finished. Until it is recorded, there is none."""
        return self.device.finish_event(self.handle, wait=False)

    def elapsed_time(self, end: Event) -> float:
        """The milliseconds from this event to a later one. It waits for both.

        On the simulator this is how long the simulation took, and a `RuntimeWarning` says so.
        """
        for event in (self, end):
            _check_event(event, "time")
            if not event.is_timed:
                raise ValueError("cannot time an event that was made with `enable_timing=False`")
        if end.device is not self.device:
            raise ValueError(f"cannot time from an event on {self.device} to one on {end.device}")
        if self.device.is_simulated:
            warn_of_simulated_time()
        self.synchronize()
        end.synchronize()
        return self.device.elapsed(self.handle, end.handle)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("an event cannot be copied or pickled")

    def __repr__(self) -> str:
        return f"Event(device={self.device}, recorded={self.is_recorded})"


def _check_event(event: object, action: str) -> None:
    """The driver takes an event that was never recorded to be done, so a wait for one would hide a race."""
    if not isinstance(event, Event):
        raise TypeError(f"expected a minitri.Event to {action}, not a {type(event).__name__}")
    if not event.is_recorded:
        raise ValueError(f"cannot {action} an event that has not been recorded. Call `event.record()` first.")


def warn_of_simulated_time() -> None:
    """At the line that called this function's caller."""
    message = "this is the time that the simulator took on the CPU, which says nothing about a GPU"
    warnings.warn(message, RuntimeWarning, stacklevel=3)
