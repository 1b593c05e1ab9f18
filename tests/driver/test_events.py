"""minitri's own `Stream` and `Event`."""

import copy
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from support.kernels import put, scale
from support.mock_cuda import CONTEXTS

import minitri
from minitri import settings
from minitri.driver import backend
from minitri.errors import DriverError

STREAM_AT = {
    "cuLaunchKernel": 8, "cuMemsetD8Async": 3, "cuMemcpyAsync": 3, "cuMemcpyHtoDAsync": 3, "cuEventRecord": 1,
    "cuStreamWaitEvent": 0,
}  # fmt: skip


def work(driver):
    """The calls that gave a stream something to do, each with its stream."""
    return [(name, arguments[STREAM_AT[name]]) for name, arguments in driver.log if name in STREAM_AT]


def launched_on(driver):
    return [stream for name, stream in work(driver) if name == "cuLaunchKernel"]


def test_two_streams_joined_by_an_event(each_device):
    x = minitri.arange(128.0)
    y = minitri.empty_like(x)
    first = minitri.Stream()
    second = minitri.Stream()
    scale[(1,)](x, y, 128, 2.0, stream=first)
    done = first.record_event()
    second.wait_event(done)
    with second:
        scale[(1,)](y, x, 128, 3.0)
    first.wait_stream(second)
    first.synchronize()
    assert first.query() and done.query() and x.tolist() == list(range(0, 6 * 128, 6))


@pytest.mark.parametrize("has_torch", [False, True])
def test_a_with_block_takes_warm_launches_and_gives_them_back(mock_gpu, monkeypatch, has_torch):
    torch = SimpleNamespace(_cuda_getDevice=lambda: 0, _cuda_getCurrentRawStream=lambda ordinal: 0x50)
    if has_torch:
        monkeypatch.setitem(sys.modules, "torch", sys.modules.get("torch", SimpleNamespace()))
        monkeypatch.setattr(backend, "_torch_with_cuda", lambda: torch)

    def launch_elsewhere():
        mock_gpu.context = CONTEXTS[0]
        put[(1,)](out, 2.0)

    out = minitri.zeros(1)
    outer = minitri.Stream()
    inner = minitri.Stream()
    put[(1,)](out, 2.0)
    with outer:
        put[(1,)](out, 2.0)
        with pytest.raises(KeyError), inner:
            put[(1,)](out, 2.0)
            put[(1,)](out, 2.0, stream=outer)
            raise KeyError
        put[(1,)](out, 2.0)
        thread = threading.Thread(target=launch_elsewhere)
        thread.start()
        thread.join()
    put[(1,)](out, 2.0)
    usual = 0x50 if has_torch else 0
    assert launched_on(mock_gpu) == [usual, outer.handle, inner.handle, outer.handle, outer.handle, usual, usual]


def test_array_operations_and_events_follow_the_block(mock_gpu):
    minitri.synchronize()
    with minitri.Stream() as stream:
        array = minitri.zeros((2, 2))
        array[0] = [1, 2]
        array[1] = array[0]
        array[:, 0] = 3
        minitri.Event().record()
        assert array.__cuda_array_interface__["stream"] == stream.handle
    assert [used for _, used in work(mock_gpu)] == [stream.handle] * 5
    assert array.tolist() == [[3, 2], [3, 2]]


def test_a_block_chooses_its_streams_device(mock_gpu):
    stream = minitri.Stream(1)
    here = minitri.zeros(2)
    with stream:
        there = minitri.zeros(1)
        put[(1,)](there, 2.0)
        here.fill_(3)
    assert launched_on(mock_gpu) == [stream.handle, 0]
    assert (there.device.ordinal, there.item(), here.tolist(), here.device.ordinal) == (1, 2, [3, 3], 0)
    assert backend.current_device() is here.device


@pytest.mark.parametrize("ordinal", [0, 1])
def test_waits_are_on_the_device_and_not_the_host(mock_gpu, ordinal):
    first = minitri.Stream(ordinal)
    second = minitri.Stream(0)
    event = first.record_event()
    second.wait_event(event)
    second.wait_stream(first)
    second.wait_stream(SimpleNamespace(cuda_stream=0x50))
    pair = [("cuEventRecord", first.handle), ("cuStreamWaitEvent", second.handle)]
    assert work(mock_gpu) == [*pair, *pair, ("cuEventRecord", 0x50), pair[1]]
    assert mock_gpu.calls("cuStreamWaitEvent")[0][1] == event.handle
    assert not any("Synchronize" in name for name, _ in mock_gpu.log)


def test_a_query_does_not_wait(mock_gpu):
    out = minitri.zeros(1)
    stream = minitri.Stream()
    event = minitri.Event()
    assert stream.query() and event.query()
    put[(1,)](out, 2.0, stream=stream)
    event.record(stream)
    assert not stream.query() and not event.query()
    event.synchronize()
    assert event.query()
    stream.synchronize()
    assert stream.query()
    mock_gpu.failures["cuStreamQuery"] = 700
    with pytest.raises(DriverError, match="out of bounds"):
        stream.query()


def test_the_elapsed_time_is_the_drivers_once_both_events_are_done(mock_gpu):
    start = minitri.Event().record()
    end = minitri.Stream().record_event()
    mock_gpu.events |= {start.handle: 1.0, end.handle: 1.25}
    assert start.elapsed_time(end) == 250


@pytest.mark.simulator
def test_the_simulators_time_comes_with_a_warning(monkeypatch):
    clock = iter([1.0, 1.5])
    monkeypatch.setattr("minitri.driver.simulated.time", SimpleNamespace(perf_counter=clock.__next__))
    start = minitri.Event().record()
    end = minitri.Event().record()
    with pytest.warns(RuntimeWarning, match="says nothing about a GPU"):
        assert start.elapsed_time(end) == 500


def test_dropped_events_are_destroyed_and_dropped_streams_reused(mock_gpu):
    handle = minitri.Stream().handle
    stream = minitri.Stream()
    stream.record_event()
    assert stream.handle == handle != minitri.Stream().handle and not mock_gpu.events


def test_a_stream_is_ordered_with_the_default_one(mock_gpu):
    backend.current_device()._spare_streams.clear()
    minitri.Stream()
    assert [flags for _, flags in mock_gpu.calls("cuStreamCreate")] == [0]  # 1 would be CU_STREAM_NON_BLOCKING


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda done: minitri.Stream().wait_event(minitri.Event()), ValueError, "has not been recorded"),
        (lambda done: minitri.Event().synchronize(), ValueError, "has not been recorded"),
        (lambda done: done.elapsed_time(minitri.Event()), ValueError, "has not been recorded"),
        (lambda done: minitri.Event(enable_timing=False).record().elapsed_time(done), ValueError, "enable_timing"),
        (lambda done: done.elapsed_time(minitri.Stream()), TypeError, "minitri.Event to time, not a Stream"),
        (lambda done: done.record("default"), TypeError, "must be a stream"),
        (lambda done: minitri.Stream("cuda"), TypeError, "integer"),
        (lambda done: copy.copy(done), TypeError, "cannot be copied"),
        (lambda done: copy.copy(minitri.Stream()), TypeError, "cannot be copied"),
    ],
)
def test_a_mistake_is_named_alike_on_both_devices(each_device, mistake, error, words):
    with pytest.raises(error, match=words):
        mistake(minitri.Event().record())


def test_devices_cannot_be_mixed(mock_gpu):
    with pytest.raises(ValueError, match="event on cuda:0 cannot be recorded in a stream on cuda:1"):
        minitri.Event().record(minitri.Stream(1))
    with pytest.raises(ValueError, match="from an event on cuda:0 to one on cuda:1"):
        minitri.Event().record().elapsed_time(minitri.Event(1).record())
    with settings.override(backend="sim"):
        simulated = minitri.Event().record()
    with pytest.raises(ValueError, match="stream on cuda:0 cannot wait for an event on sim"):
        minitri.Stream().wait_event(simulated)


@pytest.mark.gpu
def test_a_stream_sees_the_default_streams_work_and_an_events():
    x = minitri.ones(1 << 26)
    y = minitri.empty_like(x)
    first = minitri.Stream()
    second = minitri.Stream()
    for value in (2.0, 3.0, 4.0):
        x.fill_(value)
        scale[(x.size // 128,)](x, y, x.size, 2.0, stream=first)
        second.wait_event(first.record_event())
        with second:
            x[...] = y[::-1]
        assert np.all(x.numpy() == 2 * value)
