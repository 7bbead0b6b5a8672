"""`Pipeline` and `Receiver`, fed by the `sentinel` program."""

import json
import os
import signal
import socket
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sentinel_gpu import BorrowError, Pipeline, Receiver

SMALL = {"width": 32, "height": 8}
SENT = np.random.default_rng(1).integers(0, 1000, (40, 8, 32), "u2")


def free_address(kind):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return "{}:{}".format(*probe.getsockname())


@pytest.fixture(scope="module")
def source(sentinel, tmp_path_factory):
    path = tmp_path_factory.mktemp("images") / "sent.npy"
    np.save(path, SENT)

    def send(*arguments):
        assert sentinel("source", "--input", path, *arguments).wait() == 0

    return send


@pytest.fixture(scope="module")
def pcap(source, tmp_path_factory):
    path = tmp_path_factory.mktemp("images") / "a --b.pcap"
    source("--pcap", path)
    return path


def test_a_replay_waits_for_a_slow_loop(pcap, backend):
    pipeline = Pipeline(pcap=pcap, backend=backend, scale=2, offset=-1, slots=3, **SMALL)
    time.sleep(0.05)
    for index, image in enumerate(pipeline):
        assert (image.sequence, image.shape, image.dtype) == (index, (8, 32), "uint16")
        assert image.arrival_ns > 0 and image.missing == []
        assert_array_equal(image.numpy(), np.maximum(2 * SENT[index], 1) - 1, strict=True)
    assert index + 1 == pipeline.stats()["delivered"] == len(SENT)


def test_an_array_keeps_its_slot(pcap, backend):
    with Pipeline(pcap=pcap, backend=backend, memory="pinned", slots=4, **SMALL) as pipeline:
        first = np.from_dlpack(next(pipeline))
        assert sum(1 for _ in pipeline) == len(SENT) - 1
    assert_array_equal(first, SENT[0])


def test_holding_every_slot_raises_and_loses_nothing(pcap):
    pipeline, held = Pipeline(pcap=pcap, backend="cpu", slots=4, **SMALL), []
    with pytest.raises(BorrowError, match="raise `slots`"):
        for image in pipeline:
            held.append(image)
    rest = range(len(held), len(SENT))
    held.clear()
    assert [image.sequence for image in pipeline] == list(rest)


def test_torch_work_keeps_a_slot(pcap, gpu, torch):
    copies = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for image in Pipeline(pcap=pcap, slots=4, **SMALL):
            pixels = torch.from_dlpack(image)
            torch.cuda._sleep(10_000_000)
            copies.append(pixels.view(torch.int16).clone())
        assert_array_equal(torch.stack(copies).cpu().numpy(), SENT)


def test_a_slow_loop_costs_whole_live_images(source):
    address = free_address(socket.SOCK_DGRAM)
    with Pipeline(udp=address, backend="cpu", slots=6, images=len(SENT), **SMALL) as pipeline:
        source("--udp", address)
        deadline = time.monotonic() + 20
        while pipeline.stats()["lost"]["no_slot"] < len(SENT) - 6 and time.monotonic() < deadline:
            time.sleep(0.01)
        assert_array_equal([image.numpy() for image in pipeline], SENT[:6])
        assert pipeline.stats()["lost"]["no_slot"] == len(SENT) - 6


def test_a_silent_input_heeds_ctrl_c_and_stop():
    with Pipeline(udp=free_address(socket.SOCK_DGRAM), backend="cpu", slots=4) as pipeline:
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            next(pipeline)
        pipeline.stop()
        assert list(pipeline) == []


def test_keywords_override_a_settings_file(pcap, tmp_path):
    file = tmp_path / "settings.toml"
    file.write_text("width = 32\nheight = 8\nscale = 5\nslots = 4\nbackend = 'cpu'")
    image = next(Pipeline(config=file, pcap=pcap, scale=3, promiscuous=False, gain=None))
    assert_array_equal(np.asarray(image), 3 * SENT[0])
    file.write_text("output = 'run.npy'")
    with pytest.raises(ValueError, match="output is for the `sentinel` program"):
        Pipeline(config=file, pcap=pcap)
    assert {"timeout_ms", "from_", "scale"} < Pipeline.settings().keys()


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"scael": 2}, TypeError, "`scael` is not a setting: use .*scale"),
        ({"output": "run.npy"}, TypeError, "not a setting"),
        ({"pedestal": np.zeros((2, 2))}, TypeError, "path of a .npy file"),
        ({"timeout_ms": "soon"}, ValueError, "timeout_ms"),
        ({"pcap": "a", "udp": "127.0.0.1"}, ValueError, "cannot be used with"),
        ({"pcap": "no --such.pcap"}, FileNotFoundError, "no --such.pcap"),
    ],
)
def test_a_wrong_setting_is_named(settings, error, message):
    with pytest.raises(error, match=message):
        Pipeline(backend="cpu", **settings)


def test_a_fork_and_an_exit_in_mid_stream_are_clean(run, pcap):
    source = """
        import os, sys, warnings, numpy as np, sentinel_gpu as sg
        warnings.simplefilter("ignore", DeprecationWarning)
        pipeline = sg.Pipeline(pcap=sys.argv[1], backend="cpu", width=32, height=8, slots=4)
        array = np.from_dlpack(next(pipeline))
        if os.fork() == 0:
            try:
                next(pipeline)
            except sg.ClosedError:
                sys.exit()
            sys.exit("the child was not refused")
        print(os.wait()[1], next(pipeline).sequence)
    """
    output, errors = run(source, pcap)
    assert output == "0 1\n" and "Error" not in errors and "panic" not in errors


@pytest.mark.skipif("SENTINEL_UCX_LIBRARY" not in os.environ, reason="needs UCX")
def test_a_receiver_takes_the_producers_shape(sentinel, pcap, backend):
    address = free_address(socket.SOCK_STREAM)
    flags = ["--width=32", "--height=8", "--stage=egress", "--backend=cpu", "--slots=8", "--json"]
    producer = sentinel("pipeline", "--pcap", pcap, "--listen", address, *flags)
    with Receiver(connect=address, backend=backend, slots=4) as receiver:
        assert_array_equal([image.numpy() for image in receiver], SENT)
    assert receiver.stats()["images"] == len(SENT)
    assert json.loads(producer.communicate(timeout=30)[0])["egress"]["delivered"] == len(SENT)
