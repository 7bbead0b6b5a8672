"""The stock handlers, buffers, and borrowed NumPy arrays."""

import asyncio
import gc
import inspect
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sentinel_gpu
from numpy.testing import assert_allclose, assert_array_equal
from sentinel_gpu import BorrowError, ClosedError, CommandError


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("f")


def elsewhere(work):
    with ThreadPoolExecutor() as threads:
        return threads.submit(work).result()


@pytest.mark.parametrize("memory", ["device", "pinned"])
def test_commands_take_effect_in_order(backend, memory):
    with sentinel_gpu.Bus(backend=backend, lanes=32, capacity=8) as bus:
        x, y = bus.upload(np.ones(100, "f"), memory=memory), bus.zeros(100, memory=memory)
        for a in range(200):
            bus.saxpy(y=y, a=a, x=x)
        assert bus.sum(y).wait() == 100 * sum(range(200))
        assert_array_equal(y.numpy(), np.full(100, sum(range(200)), "f"), strict=True)


def test_a_generic_handler_goes_by_its_handles(bus):
    words, numbers = bus.zeros(3, np.uint32), bus.zeros(3)
    bus.fill(words, 2**32 - 1)
    bus.fill(numbers, 0.5)
    assert words.numpy().tolist() == [2**32 - 1] * 3 and numbers.numpy().tolist() == [0.5] * 3
    with pytest.raises(TypeError, match="float32; or uint32"):
        bus.fill(bus.zeros(3, "int8"), 1)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_matrix_times_a_vector(bus, dtype):
    matrix, x, y = bus.upload(floats(5, 24), dtype), floats(24), bus.zeros(5)
    bus.mat_vec(matrix=matrix, x=bus.upload(x), y=y.rows(1))
    assert_allclose(matrix.numpy(), floats(5, 24), rtol=2**-8, atol=1e-6)
    assert_allclose(y.numpy(), matrix.numpy().astype("f") @ x, atol=1e-4)


def test_rows_and_tiles_follow_the_last_axis(bus):
    x, y, turned = floats(2, 3, 40), bus.zeros((2, 3, 40)), bus.zeros((40, 6))
    bus.softmax_warp(x=bus.upload(x), y=y)
    assert_allclose(y.numpy(), np.exp(x) / np.exp(x).sum(-1, keepdims=True), rtol=1e-4)
    bus.transpose(from_=y, to=turned)
    assert_array_equal(turned.numpy(), y.numpy().reshape(6, 40).T)
    with pytest.raises(ValueError, match="do not make rows of 7"):
        bus.transpose(from_=y, to=turned.rows(7))


def test_a_vector_says_whether_it_is_a_row(bus):
    x, y = bus.zeros(4), bus.zeros(4)
    with pytest.raises(ValueError, match=r"`.rows\(4\)` for one row"):
        bus.softmax_block(x, y)
    bus.softmax_block(x, y.rows(4))
    assert_allclose(y.numpy(), 0.25, rtol=1e-5)


@pytest.mark.parametrize("blocks", [1, 3])
def test_every_block_has_a_part_in_a_reply(backend, blocks):
    x = floats(5000)
    with sentinel_gpu.Bus(backend=backend, lanes=32, blocks=blocks) as bus:
        assert bus.argmax(bus.upload(x)).wait() == (x.max(), x.argmax())


def test_the_last_row_may_be_short(bus):
    x, sums, y = bus.upload(np.arange(2500), "uint32"), bus.zeros(3, "u4"), bus.zeros(2500, "u4")
    bus.run_sums(x, sums.rows(1))
    bus.prefix_sum(x, sums, y.rows(1024))
    assert_array_equal(y.numpy(), np.arange(2500).cumsum())


@pytest.mark.parametrize("x", [floats(256), floats(16384), floats(9, 4).T, floats(0), [1, 2.5]])
def test_data_travels_with_a_command(bus, x):
    pending = bus.affine(a=2, x=x, b=1, count=np.size(x))
    assert_array_equal(pending.wait(), 2 * np.ravel(x).astype("f") + 1, strict=True)
    assert pending.done() and pending.wait() is pending.wait()


def test_results_that_have_been_taken_leave_their_room(bus):
    kept = []
    for index in range(300):
        kept.append(bus.affine(1, np.zeros(4096, "f"), index, 4096))
        kept[-1].wait()
    assert [pending.wait()[-1] for pending in kept] == list(range(300))


def test_parts_of_a_buffer(bus):
    whole = bus.zeros((3, 4))
    whole[-1].copy_from([1, 2, 3, 4])
    bus.copy_to(whole[2], whole.reshape((2, 6)).reshape(-1)[2:6])
    assert whole[:2].numpy().tolist() == [[0, 0, 1, 2], [3, 4, 0, 0]]
    assert_array_equal(np.asarray(whole[2], "d"), np.arange(1.0, 5), strict=True)
    assert (whole[1:].shape, whole.dtype, len(whole[9:])) == ((2, 4), "float32", 0)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda bus, x: bus.saxpy(a=1, x=x), TypeError, "missing `y`"),
        (lambda bus, x: bus.saxpy(1, x, z=x), TypeError, "no parameter `z`"),
        (lambda bus, x: bus.saxpy(1, x, x=x), TypeError, "`x` twice"),
        (lambda bus, x: bus.sum(x, x), TypeError, "2 arguments"),
        (lambda bus, x: bus.saxpy("1", x[:4], x[4:]), TypeError, "`a` of saxpy"),
        (lambda bus, x: bus.sum(np.ones(3, "f")), TypeError, "`borrow`"),
        (lambda bus, x: bus.sum((x,)), TypeError, "unpack it"),
        (lambda bus, x: bus.sum(bus.zeros(3, "d")), TypeError, "float64: give one of float32"),
        (lambda bus, x: bus.fill(bus.zeros(1, "u4"), -1), OverflowError, "does not fit uint32"),
        (lambda bus, x: bus.fill(bus.zeros(1, "u4"), 0.5), TypeError, "`value`"),
        (lambda bus, x: bus.affine(1, np.ones(3), 0, 3), TypeError, "convert it to float32"),
        (lambda bus, x: bus.affine(1, np.ones(3, ">f4"), 0, 3), TypeError, "convert it"),
        (lambda bus, x: bus.affine(1, np.ones(1 << 20, "f"), 0, 3), ValueError, "use a buffer"),
        (lambda bus, x: bus.saxpy(1, x[:5], x[3:]), BorrowError, "overlaps"),
        (lambda bus, x: x.copy_from([1]), ValueError, "1 elements to 8"),
        (lambda bus, x: x.reshape(2, 4).copy_from(np.ones((4, 2), "f")), ValueError, "transpose"),
        (lambda bus, x: x[::2], ValueError, "step"),
        (lambda bus, x: x[8], IndexError, "no index 8"),
        (lambda bus, x: x.reshape(3, -1), ValueError, "cannot have shape"),
        (lambda bus, x: bus.zeros(-1), ValueError, "cannot have shape"),
        (lambda bus, x: bus.zeros((1 << 40, 1 << 40)), ValueError, "cannot have shape"),
        (lambda bus, x: bus.zeros(1 << 31), ValueError, "use several"),
        (lambda bus, x: np.asarray(x, copy=False), ValueError, "from_dlpack"),
        (lambda bus, x: bus.upload(["a"]), TypeError, "cannot hold"),
        (lambda bus, x: bus.finish(-1), ValueError, "timeout"),
        (lambda bus, x: sentinel_gpu.Bus(backend="gpu"), ValueError, "use cuda, cpu or auto"),
        (lambda bus, x: sentinel_gpu.Bus(backend="cpu").sum(x), BorrowError, "another bus"),
    ],
)
def test_a_mistake_raises_and_sends_nothing(cpu_bus, mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(cpu_bus, cpu_bus.zeros(8))
    cpu_bus.finish()
    assert cpu_bus.stats()["processed"] == 0


def test_a_failure_stays_until_it_is_acknowledged(bus):
    x = bus.zeros(4)
    bus.saxpy(1, bus.zeros(3), x)
    for wait in (bus.sum(x).wait, bus.affine(1, [], 0, 0).wait, bus.finish, x.numpy):
        with pytest.raises(CommandError, match="differ in length"):
            wait()
    assert bus.acknowledge().handler == "Saxpy"
    assert bus.acknowledge() is None and bus.nop().wait() is None


def test_a_closed_bus_refuses_and_its_buffers_live_on(bus):
    queue, x = bus.queue(), bus.zeros(2)
    queue.fill(x, 3)
    bus.close()
    for use in (bus.nop, queue.nop, bus.queue, lambda: bus.zeros(1)):
        with pytest.raises(ClosedError):
            use()
    assert x.numpy().tolist() == [3, 3]


def test_a_command_outlives_its_bus(bus):
    good, reply, bad = bus.nop(), bus.sum(bus.zeros(1)), bus.saxpy(1, bus.zeros(1), bus.zeros(2))
    with pytest.raises(CommandError):
        bus.close()
    assert good.done() and (good.wait(), reply.wait()) == (None, 0)
    with pytest.raises(CommandError):
        bad.wait()


def test_each_thread_has_its_own_queue(bus):
    x, queue = bus.zeros(4), bus.queue()
    filled = bus.fill(x, 2)
    with pytest.raises(BorrowError, match="another thread"):
        elsewhere(bus.nop)
    assert elsewhere(lambda: (queue.after(filled), queue.sum(x))[1]).wait() == 8


def test_many_tasks_await(bus):
    async def main():
        one = bus.affine(1, [7], 0, 1)
        return await asyncio.gather(one, *(bus.affine(1, [i], 0, 1) for i in range(500)), one)

    for _ in range(2):
        assert np.concatenate(asyncio.run(main())).tolist() == [7, *range(500), 7]


def test_a_method_has_its_handlers_names_and_docs():
    method = sentinel_gpu.Bus.saxpy
    assert list(inspect.signature(method).parameters) == ["self", "a", "x", "y"]
    assert "y += a * x" in method.__doc__ and "a (float32): The factor." in method.__doc__


def test_borrowed_arrays_are_used_in_place_and_kept_alive(cpu_bus):
    x, y = np.ones(50, "f"), np.zeros(50, "f")
    alive, borrow = weakref.ref(x), cpu_bus.borrow(x, y, np.zeros(0, "f"))
    del x
    with borrow as (a, b, empty):
        gc.collect()
        assert alive() is not None and cpu_bus.sum(empty).wait() == 0
        for _ in range(100):
            cpu_bus.saxpy(1, a, b)
    assert (y == 100).all() and alive() is None
    with pytest.raises(BorrowError, match="`with` has ended"):
        cpu_bus.sum(b[1:])


def test_an_axis_of_one_may_have_any_stride(cpu_bus):
    x = np.arange(12, dtype="f").reshape(3, 4)
    with cpu_bus.borrow(x[1:2, :3], x[1, :, None], x[1:2].T, x[2, 3, ...]) as handles:
        assert [cpu_bus.sum(handle).wait() for handle in handles] == [15, 22, 22, 11]


def test_an_old_capsule_is_read_only(cpu_bus):
    class Old:
        __dlpack_device__ = np.ones(1).__dlpack_device__

        def __dlpack__(self, **_):
            return np.ones(3, "f").__dlpack__()

    with cpu_bus.borrow(Old()) as (x,):
        assert x.read_only and cpu_bus.sum(x).wait() == 3


def test_an_argument_cannot_end_the_borrow_of_an_earlier_one(cpu_bus):
    borrow = cpu_bus.borrow(np.zeros(4, "f"))

    class Ender:
        def __float__(self):
            borrow.__exit__(None, None, None)
            return 1.0

    with pytest.raises(BorrowError, match="has ended"):
        cpu_bus.fill(borrow.__enter__()[0], Ender())


def test_what_cannot_be_borrowed_or_written(cpu_bus):
    x = np.zeros(8, "f")
    with pytest.raises(ValueError, match="argument 2: it is not contiguous"):
        cpu_bus.borrow(x, x[::2]).__enter__()
    with pytest.raises(TypeError, match="no DLPack"):
        cpu_bus.borrow([1.0]).__enter__()
    fixed, odd = np.frombuffer(bytes(8), "f"), np.zeros(9, "B")[1:].view("f")
    with cpu_bus.borrow(x[:5], x[3:], fixed, odd) as (a, b, fixed, odd):
        assert fixed.read_only and cpu_bus.sum(fixed).wait() == 0
        with pytest.raises(BorrowError, match="read-only"):
            cpu_bus.fill(fixed, 1)
        with pytest.raises(BorrowError, match="overlaps"):
            cpu_bus.saxpy(1, a, b)
        with pytest.raises(ValueError, match="multiple of 4"):
            cpu_bus.sum(odd)


def test_queues_share_a_tensor_only_to_read_it(cpu_bus):
    x, other = np.ones(8, "f"), cpu_bus.queue()
    with cpu_bus.borrow(x) as (a,):
        with other.borrow(x[4:]) as (b,):
            assert (cpu_bus.sum(a).wait(), other.sum(b).wait()) == (8, 4)
            with pytest.raises(BorrowError, match="borrowed it too"):
                cpu_bus.fill(a, 0)
            with pytest.raises(BorrowError, match="another queue borrowed"):
                other.sum(a)
        cpu_bus.fill(a, 0)
        with pytest.raises(BorrowError, match="is writing it"), other.borrow(x):
            pass


def test_an_array_has_a_buffer_to_itself(bus):
    buffer = bus.zeros((2, 3), memory="pinned")
    bus.fill(buffer, 5)
    array = np.from_dlpack(buffer[1])
    array += 1
    with pytest.raises(BorrowError, match="from_dlpack"):
        bus.sum(buffer)
    del array
    assert bus.sum(buffer).wait() == 33
    array = np.from_dlpack(buffer)
    del buffer
    bus.zeros((2, 3), memory="pinned")
    assert array.tolist() == [[5] * 3, [6] * 3]
