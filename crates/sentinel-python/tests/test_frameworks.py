"""PyTorch, CuPy and JAX. Each is skipped where it is not installed."""

import sys

import numpy as np
import pytest
import sentinel_gpu
from sentinel_gpu import BorrowError

LEN = 4096
# About 50 ms.
CYCLES = 100_000_000


@pytest.fixture
def gpu_bus(gpu):
    with sentinel_gpu.Bus(backend="cuda") as bus:
        yield bus


@pytest.mark.parametrize("on_side_stream", [False, True])
def test_torch_work_comes_before_the_commands(gpu_bus, torch, on_side_stream):
    with torch.cuda.stream(torch.cuda.Stream() if on_side_stream else None):
        x, y = torch.zeros(LEN, device="cuda"), torch.ones(LEN, device="cuda")
        for step in (1, 2):
            torch.cuda._sleep(CYCLES)
            x.add_(1)
            with gpu_bus.borrow(x, y) as (a, b):
                gpu_bus.saxpy(a=2, x=a, y=b)
            assert (y == 1 + step * (step + 1)).all()


@pytest.mark.parametrize("waits", [False, True])
def test_torch_kernels_and_commands_take_turns(bus, torch, waits):
    x, y = torch.zeros(2, 256, device=bus.backend)
    for _ in range(300):
        x.add_(1)
        if waits:
            x[0].item()
        with bus.borrow(x, y) as (a, b):
            bus.saxpy(a=1, x=a, y=b)
        y.add_(1)
    assert (y == sum(range(2, 302))).all()


def test_torch_memory_outlives_its_tensors_use_of_it(bus, torch):
    x = torch.ones(LEN, device=bus.backend)
    with bus.borrow(x) as (a,):
        x.set_()
        others = [torch.zeros(LEN, device=bus.backend) for _ in range(8)]
        assert not any(map(torch.any, others)) and bus.sum(a).wait() == LEN


def test_torch_cannot_resize_what_is_borrowed(bus, torch):
    x, other = torch.ones(LEN, device=bus.backend), torch.ones(LEN, device=bus.backend)
    with bus.borrow(x[1:]) as (a,):
        for resize in (
            lambda: x.view(-1).resize_(2 * LEN),
            lambda: x.untyped_storage().resize_(0),
            lambda: torch.cat([other, other], out=x[:0]),
        ):
            with pytest.raises(RuntimeError, match="not resizable"):
                resize()
        assert bus.sum(a).wait() == LEN - 1
    other.resize_(2 * LEN).untyped_storage().resize_(LEN)
    with pytest.raises(ValueError, match="larger than its storage"), bus.borrow(other):
        pass


def test_torch_autograd_learns_of_a_write(bus, torch):
    weights, x = torch.ones(4, device=bus.backend).requires_grad_(), torch.ones(4).to(bus.backend)
    loss = weights @ x
    with bus.borrow(x) as (a,):
        bus.sum(a)
    loss.backward(retain_graph=True)
    with bus.borrow(x) as (a,):
        bus.fill(a, 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode(), bus.borrow(x + 1) as (a,):
        bus.fill(a, 2)


def test_torch_bfloat16(bus, torch):
    assert torch.from_dlpack(bus.zeros(1, torch.bfloat16)).dtype == torch.bfloat16
    matrix = torch.randn(40, 64, device=bus.backend).bfloat16()
    x, y = torch.randn(64, device=bus.backend), torch.empty(40, device=bus.backend)
    with bus.borrow(matrix, x, y[:, None]) as handles:
        bus.mat_vec(*handles)
    torch.testing.assert_close(y, matrix.float() @ x, atol=1e-4, rtol=1e-4)


def test_torch_refusals(bus, torch):
    square = torch.ones(4, 4, device=bus.backend)
    with pytest.raises(ValueError, match="contiguous"), bus.borrow(square.T):
        pass
    for lazy in (square.cfloat().conj(), square.cfloat().conj().imag[0, 0]):
        with pytest.raises(ValueError, match="conjugate"), bus.borrow(lazy):
            pass
    with bus.borrow(torch.nn.Parameter(square)) as (weights,):
        assert bus.sum(weights).wait() == 16
        with pytest.raises(BorrowError, match="autograd"):
            bus.fill(weights, 0)


def test_torch_refusals_on_a_gpu(gpu_bus, torch):
    x = torch.ones(4, device="cuda")
    with pytest.raises(ValueError, match="on the host"), gpu_bus.borrow(x.cpu()):
        pass
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.add_(1)
        with pytest.raises(ValueError, match="captured"), gpu_bus.borrow(x):
            pass


@pytest.mark.filterwarnings("ignore:.*fork")
def test_torch_data_loaders_may_fork(bus, torch):
    data, total = torch.ones(8, 4), bus.zeros(8)
    for batch in torch.utils.data.DataLoader(
        data, 2, num_workers=2, multiprocessing_context="fork"
    ):
        with bus.borrow(batch.to(bus.backend)) as (x,):
            bus.saxpy(1, x, total)
    assert torch.from_dlpack(total).tolist() == [4] * 8


def test_torch_work_on_a_buffer_comes_before_its_next_command(gpu_bus, torch):
    buffer = gpu_bus.zeros(LEN)
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(2):
            gpu_bus.fill(buffer, 1)
            tensor = torch.from_dlpack(buffer)
            torch.cuda._sleep(CYCLES)
            tensor.add_(1)
            del tensor
            assert gpu_bus.sum(buffer).wait() == 2 * LEN


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


def keep_busy(cupy):
    """Gives the current stream about 50 ms of work."""
    body = f"for (long long start = clock64(); clock64() - start < {CYCLES};);"
    cupy.RawKernel(f'extern "C" __global__ void busy() {{ {body} }}', "busy")((1,), (1,), ())


@pytest.mark.parametrize("on_side_stream", [False, True])
def test_cupy_work_comes_before_the_commands(gpu_bus, cupy, on_side_stream):
    with cupy.cuda.Stream(non_blocking=True) if on_side_stream else cupy.cuda.Stream.null:
        x, y = cupy.zeros(LEN, "f"), cupy.zeros(LEN, "f")
        for total in (3, 9):
            keep_busy(cupy)
            x += 1
            with gpu_bus.borrow(x, y) as (a, b):
                gpu_bus.saxpy(a=3, x=a, y=b)
            assert (y.get() == total).all()


def test_cupy_work_on_a_dropped_stream_comes_before_the_next_command(gpu_bus, cupy):
    buffer = gpu_bus.zeros(LEN)
    for total in (1, 2):
        with cupy.cuda.Stream(non_blocking=True):
            array = cupy.from_dlpack(buffer)
            keep_busy(cupy)
            array += 1
        del array
        assert gpu_bus.sum(buffer).wait() == total * LEN


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip("jax")


@pytest.fixture
def slow_increment(jax):
    """Adds 1 to an array, which it reads only after a long loop."""

    @jax.jit
    def increment(x, zero):
        zero = jax.lax.fori_loop(0, 10_000, lambda _, value: jax.numpy.sin(value), zero)
        return x + jax.numpy.cos(zero)

    return lambda x: increment(x, 0.0)


def test_jax_arrays_are_read_when_they_are_ready(bus, jax, slow_increment):
    x, y = jax.device_put(np.arange(LEN, dtype="f"), jax.devices(bus.backend)[0]), bus.zeros(LEN)
    for _ in range(2):
        x = slow_increment(x)
        with bus.borrow(x) as (a,):
            bus.saxpy(a=1, x=a, y=y)
            with pytest.raises(BorrowError, match="JAX arrays are read-only"):
                bus.fill(a, 0)
    assert (np.asarray(jax.dlpack.from_dlpack(y)) == 2 * np.arange(LEN) + 3).all()


def test_jax_can_be_told_by_its_frame(jax):
    """On a GPU, an export for JAX goes by the module that calls `__dlpack__`."""

    class Spy:
        __dlpack_device__ = np.ones(1).__dlpack_device__

        def __dlpack__(self, **_):
            self.caller = sys._getframe(1).f_globals["__name__"]
            return np.ones(1, "f").__dlpack__()

    for convert in (jax.dlpack.from_dlpack, jax.numpy.from_dlpack):
        convert(spy := Spy())
        assert spy.caller.startswith("jax.")


def test_jax_work_keeps_a_buffer(bus, jax, slow_increment):
    results = []
    for value in range(6):
        buffer = bus.upload(np.full(LEN, value, "f"))
        results.append(slow_increment(jax.dlpack.from_dlpack(buffer)))
        del buffer
    assert np.asarray(results).mean(1).tolist() == [1, 2, 3, 4, 5, 6]
