"""Times the Python package beside PyTorch, and prints the rows as JSON. It needs a GPU."""

import argparse
import itertools
import json
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from time import perf_counter, perf_counter_ns

import numpy as np
import sentinel_gpu
import torch

Rows = Iterator[tuple[str, float]]
FLOATS = 256
BURST = 20_000
TRIPS = 3000


def median_us(trip: Callable[[int], object], check: Callable[[int, object], bool]) -> float:
    """The median time of a call, with a pause of 2 to 5 µs before each and a check after."""
    samples = []
    for index in range(TRIPS):
        resume = perf_counter_ns() + random.randint(2000, 5000)
        while (start := perf_counter_ns()) < resume:
            pass
        result = trip(index)
        samples.append(perf_counter_ns() - start)
        assert check(index, result), "a result is wrong"
    return statistics.median(samples[TRIPS // 10 :]) / 1000


def burst_ns(burst: Callable[[list[float]], None], y: torch.Tensor) -> float:
    """The median time of one of many operations that add their factors to `y`."""
    factors, samples = [float(index % 7) for index in range(BURST)], []
    for _ in range(5):
        y.zero_()
        torch.cuda.synchronize()
        start = perf_counter_ns()
        burst(factors)
        samples.append(perf_counter_ns() - start)
        assert bool((y == sum(factors)).all()), "a sum is wrong"
    return statistics.median(samples) / BURST


def commands(bus: sentinel_gpu.Bus) -> Rows:
    x, y = torch.ones(FLOATS, device="cuda"), torch.zeros(FLOATS, device="cuda")

    def eager(factors: list[float]) -> None:
        for a in factors:
            y.add_(x, alpha=a)
        torch.cuda.current_stream().synchronize()

    def submit(factors: list[float]) -> None:
        with bus.borrow(x, y) as (source, target):
            for a in factors:
                bus.saxpy(a=a, x=source, y=target)

    yield "torch.eager.ns_per_op", burst_ns(eager, y)
    yield "python.submit.ns_per_op", burst_ns(submit, y)


def trips(bus: sentinel_gpu.Bus) -> Rows:
    host_in, host_out = (torch.zeros(FLOATS).pin_memory() for _ in range(2))
    on_gpu, stream, graph = host_in.cuda(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    on_gpu.add_(1)
    with torch.cuda.graph(graph, stream=stream):
        host_out.copy_(on_gpu.copy_(host_in, non_blocking=True).add_(1), non_blocking=True)
    values, results = host_in.numpy(), host_out.numpy()

    def is_right(index: int, result: object) -> bool:
        """Also sets the next trip's input, outside its time."""
        was_right = np.array_equal(np.asarray(result), values + 1)
        values[:] = index
        return was_right

    def replay(_: int) -> object:
        graph.replay()
        stream.synchronize()
        return results

    def request(_: int) -> object:
        return bus.affine(a=1.0, x=values, b=1.0, count=FLOATS).wait()

    with torch.cuda.stream(stream):
        yield "torch.graph_trip_1k.p50_us", median_us(replay, is_right)
    yield "python.trip_1k.p50_us", median_us(request, is_right)


def borrows(bus: sentinel_gpu.Bus) -> Rows:
    x, y = torch.ones(FLOATS, device="cuda"), torch.zeros(FLOATS, device="cuda")

    def empty(_: int) -> None:
        with bus.borrow(x, y):
            pass

    def one_command(_: int) -> None:
        with bus.borrow(x, y) as (source, target):
            bus.saxpy(a=1.0, x=source, y=target)

    def between_kernels(index: int) -> None:
        y.sub_(x)
        one_command(index)

    def eager(_: int) -> None:
        y.sub_(x)
        y.add_(x, alpha=1.0)
        stream.synchronize()

    def synced(index: int) -> None:
        y.sub_(x)
        stream.synchronize()
        one_command(index)

    stream = torch.cuda.current_stream()
    yield "torch.after_kernel.p50_us", median_us(eager, lambda *_: True)
    for name, trip, total in [
        ("empty", empty, 0),
        ("one_command", one_command, TRIPS),
        ("after_kernel", between_kernels, TRIPS),
        ("after_sync", synced, TRIPS),
    ]:
        yield f"python.borrow.{name}.p50_us", median_us(trip, lambda *_: True)
        assert bool((y == total).all()), "a sum is wrong"


def images(program: str, name: str, side: int, count: int) -> Rows:
    """Images a second from a capture in the page cache, beside the program with no output."""
    with tempfile.TemporaryDirectory() as folder:
        pcap = f"{folder}/run.pcap"
        flags = [f"--pcap={pcap}", f"--width={side}", f"--height={side}"]
        run(program, "source", f"--images={count}", *flags)
        summary = json.loads(run(program, "pipeline", "--scale=1.25", "--json", *flags))
        assert summary["delivered"] == count, "an image is missing"
        yield f"program.images.{name}.per_s", count / summary["seconds"]

        takers: dict[str, Callable[[sentinel_gpu.Image], object]]
        takers = {"objects": id, "tensors": torch.from_dlpack}
        for form, take in takers.items():
            pipeline = sentinel_gpu.Pipeline(pcap=pcap, width=side, height=side, scale=1.25)
            start, taken = perf_counter(), 0
            for image in pipeline:
                take(image)
                assert image.sequence == taken, "an image is missing"
                taken += 1
                if taken == count:
                    yield f"python.images.{name}.{form}.per_s", count / (perf_counter() - start)


def run(*command: str) -> bytes:
    return subprocess.run(command, check=True, capture_output=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the `sentinel` program, which makes the captures")
    program = parser.parse_args().program
    rows: dict[str, float] = {}

    def take(*groups: Rows) -> None:
        for name, figure in itertools.chain(*groups):
            rows[name] = round(figure, 2)
            print(name, rows[name], file=sys.stderr)

    with sentinel_gpu.Bus(backend="cuda") as bus:
        take(commands(bus), trips(bus), borrows(bus))
    take(images(program, "small", 32, 32_000), images(program, "usual", 256, 4000))
    print(json.dumps({"device": bus.device_name} | rows, indent=2))


if __name__ == "__main__":
    main()
