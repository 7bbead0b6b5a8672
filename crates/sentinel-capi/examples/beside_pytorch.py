"""Runs the bus on PyTorch tensors while PyTorch does all that deadlocks an endless kernel.

Usage: python3 beside_pytorch.py target/release/libsentinel_comm.so
"""

import argparse
import ctypes
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_char_p, c_int, c_uint8, c_uint32, c_uint64, c_void_p

import torch

OP_ADD = 0x11
FLAG_FENCE_SIGNAL = 1
TIMEOUT_NS = 30_000_000_000


class Bus:
    """The process's bus, for any thread to use."""

    def __init__(self, path: str) -> None:
        self._library = library = ctypes.CDLL(path)
        library.sc_init.argtypes = [c_int, c_uint32, c_int]
        library.sc_launch.argtypes = [c_void_p]
        library.sc_submit.argtypes = [c_uint8, c_uint8, *[c_uint64] * 4, c_uint32]
        library.sc_wait_fence.argtypes = [c_uint32, c_uint64, c_uint64]
        library.sc_error.restype = c_char_p
        self._submitting = threading.Lock()
        self.submitted = 0
        self._check(library.sc_init(0, 0, -1))
        self._check(library.sc_launch(None))

    def _check(self, status: int) -> None:
        if status < 0:
            raise RuntimeError(self._library.sc_error().decode(errors="replace"))

    def add(self, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
        """Adds contiguous float32 tensors whose streams have finished with them, and waits."""
        arguments = (a.data_ptr(), b.data_ptr(), out.data_ptr(), out.numel())
        with self._submitting:
            self._check(self._library.sc_submit(OP_ADD, FLAG_FENCE_SIGNAL, *arguments, 0))
            self.submitted += 1
            fence_value = self.submitted
        self._check(self._library.sc_wait_fence(0, fence_value, TIMEOUT_NS))

    def close(self) -> None:
        """Shuts the bus down."""
        self._check(self._library.sc_shutdown())


def multiply_matrices() -> torch.Tensor:
    """Loads cuBLAS, and a kernel for each new shape and type."""
    for size, dtype in [(64, torch.float16), (1000, torch.bfloat16), (333, torch.float32)]:
        matrix = torch.randn(size, size + 7, device="cuda", dtype=dtype)
        product = matrix @ matrix.T
    return product


def convolve() -> torch.Tensor:
    """Loads cuDNN, and has it try its kernels on each new shape."""
    torch.backends.cudnn.benchmark = True
    for channels, size in [(3, 64), (32, 57)]:
        images = torch.randn(4, channels, size, size, device="cuda")
        features = torch.conv2d(images, torch.randn(16, channels, 3, 3, device="cuda"))
    return features


def empty_the_cache() -> torch.Tensor:
    """Gives memory back to the driver, which waits for the whole device."""
    for mebibytes in (8, 64, 512):
        head = torch.rand(mebibytes << 18, device="cuda")[:4096].clone()
        torch.cuda.empty_cache()
    return head


def capture_a_graph() -> torch.Tensor:
    """Captures for long enough that the bus relaunches its kernel meanwhile."""
    x = torch.zeros(4096, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x * 3
        time.sleep(0.05)
        y += 1
    x.fill_(2)
    graph.replay()
    require(bool((y == 7).all()), "the graph gave a wrong result")
    return y


def require(condition: bool, problem: str) -> None:
    """Ends the program unless the condition holds."""
    if not condition:
        sys.exit(problem)


def run_step(bus: Bus, step: Callable[[], torch.Tensor]) -> None:
    """Runs a step, and has the bus double the tensor that it made."""
    start, before = time.perf_counter(), bus.submitted
    tensor = step()
    doubled = torch.empty_like(tensor)
    torch.cuda.synchronize()
    seconds, commands = time.perf_counter() - start, bus.submitted - before
    bus.add(tensor, tensor, doubled)
    require(torch.equal(doubled, tensor * 2), f"the bus's sum is wrong after {step.__name__}")
    print(f"{step.__name__:<20}{seconds * 1e3:8.0f} ms, beside {commands} commands")


def main() -> None:
    """Keeps the bus counting on one thread, and runs each step on another."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of libsentinel_comm.so")
    library = parser.parse_args().library
    ones, counts = torch.ones(1024, device="cuda"), torch.zeros(1024, device="cuda")
    bus, done = Bus(library), threading.Event()

    def count() -> int:
        additions = 0
        while not done.is_set():
            bus.add(counts, ones, counts)
            additions += 1
        return additions

    with ThreadPoolExecutor() as threads:
        counting = threads.submit(count)
        try:
            for step in (multiply_matrices, convolve, empty_the_cache, capture_a_graph):
                run_step(bus, step)
        finally:
            done.set()
    bus.close()
    require(bool((counts == counting.result()).all()), "commands were lost or repeated")
    print(f"each of {counting.result()} additions ran once")


if __name__ == "__main__":
    main()
