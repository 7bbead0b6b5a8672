"""Each test runs on every backend that the machine has, and is skipped on the others."""

import functools
import os
import subprocess
import sys
import textwrap

import pytest
import sentinel_gpu


@functools.cache
def has_gpu():
    with sentinel_gpu.Bus() as bus:
        return bus.backend == "cuda"


@pytest.fixture
def gpu():
    if not has_gpu():
        pytest.skip("needs a GPU")


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if has_gpu() and not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use the GPU")
    return torch


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture
def bus(backend):
    with sentinel_gpu.Bus(backend=backend, lanes=32 if backend == "cpu" else None) as bus:
        yield bus


@pytest.fixture
def cpu_bus():
    with sentinel_gpu.Bus(backend="cpu", lanes=32) as bus:
        yield bus


@pytest.fixture
def run(tmp_path):
    """Runs a program, which must succeed, and gives its output and its errors."""

    def run(source, *arguments):
        command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout, done.stderr

    return run


@pytest.fixture(scope="session")
def sentinel():
    """Starts the `sentinel` program, which is stopped at the end."""
    program = os.environ.get("SENTINEL_PROGRAM") or pytest.skip("needs SENTINEL_PROGRAM")
    started = []

    def start(*arguments):
        command = [program, *map(str, arguments)]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture(scope="session")
def capture(sentinel, tmp_path_factory):
    """A capture of 16 images of the test pattern."""
    path = tmp_path_factory.mktemp("capture") / "run.pcap"
    assert sentinel("source", "--pcap", path, "--images", 16).wait() == 0
    return path
