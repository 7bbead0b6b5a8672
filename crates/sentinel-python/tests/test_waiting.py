"""Long waits, Ctrl-C, exits and forks. A command runs until the test sets a word."""

import asyncio
import contextlib
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

fields = pytest.importorskip("sentinel_test_fields")


@pytest.fixture
def bus():
    with fields.Bus(backend="cpu", lanes=32, capacity=4, state=0) as bus:
        yield bus


@contextlib.contextmanager
def blocked(bus):
    word = np.zeros(1, "u4")
    with bus.borrow(word) as (handle,):
        try:
            yield bus.finish_(handle), lambda: word.fill(1)
        finally:
            word.fill(1)


@contextlib.contextmanager
def interrupted():
    """The timer can run only if the wait lets go of the GIL."""
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        yield


@pytest.mark.parametrize(
    "wait",
    [
        lambda bus, word: bus.nop().wait(),
        lambda bus, word: bus.echo_i8(1).wait(),
        lambda bus, word: bus.reverse_bf16([1], 1).wait(),
        lambda bus, word: (bus.count(word, word), word.numpy()),
        lambda bus, word: [bus.nop() for _ in range(9)],
        lambda bus, word: [bus.echo_i8(1) for _ in range(9)],
        lambda bus, word: bus.finish(),
        lambda bus, word: bus.acknowledge(),
        lambda bus, word: bus.close(),
    ],
)
def test_a_wait_heeds_ctrl_c(bus, wait):
    word = bus.zeros(1, "u4")
    with blocked(bus), interrupted():
        wait(bus, word)
    assert bus.echo_i8(5).wait() == 5


def test_a_result_outlasts_a_timeout_and_serves_each_thread(bus):
    with blocked(bus) as (_, unblock), ThreadPoolExecutor() as threads:
        pending = bus.reverse_bf16([1, 2], 2)
        waiters = [threads.submit(pending.wait) for _ in range(4)]
        with pytest.raises(TimeoutError):
            pending.wait(0.05)
        assert not pending.done()
        unblock()
        assert [waiter.result().tolist() for waiter in waiters] == [[2, 1]] * 4


def test_an_interrupted_borrow_keeps_its_tensors(bus):
    word = np.zeros(1, "u4")
    alive = weakref.ref(word)
    with interrupted(), bus.borrow(word) as (handle,):
        del word
        bus.finish_(handle)
    alive().fill(1)
    bus.finish()
    assert alive() is None


def test_a_borrow_waits_while_another_thread_closes(bus):
    word = np.zeros(1, "u4")
    with ThreadPoolExecutor() as threads:
        with bus.borrow(word) as (handle,):
            pending, closing = bus.finish_(handle), threads.submit(bus.close)
            with pytest.raises(fields.ClosedError):
                while True:
                    bus.zeros(1)
            threading.Timer(0.05, word.fill, [1]).start()
        assert pending.done()
        closing.result()


def test_other_tasks_run_during_an_await(bus):
    async def main():
        with blocked(bus) as (pending, unblock):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(pending, 0.02)
            asyncio.get_running_loop().call_later(0.02, unblock)
            return await bus.echo_i8(3)

    assert asyncio.run(main()) == 3


def test_exit_in_mid_flood_is_clean(run, backend):
    source = """
        import sys, threading, numpy as np, sentinel_gpu
        bus = sentinel_gpu.Bus(backend=sys.argv[1], lanes=32, capacity=64)
        started = threading.Semaphore(0)

        def flood(queue):
            x = queue.zeros(999)
            if queue.backend == "cpu":
                borrow = queue.borrow(np.zeros(999, "f"))
                (x,) = borrow.__enter__()
            started.release()
            while True:
                queue.fill(x, 1)

        for queue in (bus, bus.queue()):
            threading.Thread(target=flood, args=[queue], daemon=True).start()
            started.acquire()
    """
    assert run(source, backend) == ("", "")


def test_a_forked_child_is_refused_and_exits_cleanly(run, backend):
    source = """
        import os, sys, warnings, sentinel_gpu
        warnings.simplefilter("ignore", DeprecationWarning)
        bus = sentinel_gpu.Bus(backend=sys.argv[1], lanes=32)
        x, y = bus.upload([1.0] * 9, "f"), bus.zeros(9)
        for _ in range(3):
            for _ in range(50):
                pending = bus.saxpy(1, x, y)
            if os.fork() == 0:
                for use in (bus.nop, pending.wait, y.numpy, bus.stats, lambda: bus.zeros(1)):
                    try:
                        use()
                        sys.exit("the child was not refused")
                    except sentinel_gpu.ClosedError:
                        pass
                sys.exit()
            assert os.wait()[1] == 0
        print(bus.sum(y).wait())
    """
    assert run(source, backend) == ("1350.0\n", "")
