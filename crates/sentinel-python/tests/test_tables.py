"""Modules that the macro makes of other tables."""

import struct

import numpy as np
import pytest

fields = pytest.importorskip("sentinel_test_fields")
POINT = np.dtype([("x", "f4"), ("id", "u4")])


@pytest.fixture
def bus(backend):
    with fields.Bus(backend=backend, lanes=32, state=100) as bus:
        yield bus


def test_the_example(backend):
    activations = pytest.importorskip("activations")
    with activations.Bus(backend=backend, lanes=32) as bus:
        current, potential = bus.upload([0.25, 0.75], "float32"), bus.zeros(2)
        fired = [bus.fire(decay=0.5, current=current, potential=potential) for _ in range(2)]
        assert [count.wait() for count in fired] == [0, 1]
        assert potential.numpy().tolist() == [0.375, 0]


def test_plain_data_goes_both_ways(bus):
    assert bus.echo_i8(_0=-128).wait() == -128
    assert bus.echo_u64(2**64 - 1).wait() == 2**64 - 1
    assert bus.echo_f16(0.1).wait() == np.float16(0.1)
    assert bus.echo_i16_3([1, -2, np.int8(3)]).wait().tolist() == [1, -2, 3]
    for point in (struct.pack("fI", 0.5, 7), np.array((0.5, 7), POINT)):
        assert bus.echo_point(point).wait().view(POINT).tolist() == [(0.5, 7)]
    with pytest.raises(ValueError, match=r"give one int16\[3\]"):
        bus.echo_i16_3([1, 2])
    with pytest.raises(TypeError, match="plain data"):
        bus.echo_point(np.array([None]))


def test_slices_of_structs_and_of_bfloat16(bus):
    points = np.array([(1, 2), (3, 4)], POINT)
    assert bus.reverse_point(in_=points, out=2).wait().view(POINT).tolist() == [[(3, 4)], [(1, 2)]]
    for values in ([1.5, -257.5], np.array([1.5, -257.5], "f")):
        assert bus.reverse_bf16(values, 2).wait().tolist() == [-258, 1.5]


def test_lists_wide_elements_and_the_state(bus):
    vectors, total = bus.upload(np.arange(8, dtype="f")), bus.zeros(1)
    for state in (100, 200):
        bus.weigh([vectors, vectors[4:]], [1, 10], total)
        assert total.numpy()[0] == state + 3 + 70
        bus.set_state(200)
    for given, error, message in [
        ([vectors] * 4, ValueError, "room for 3"),
        ([vectors[1:5]], ValueError, "multiple of 16"),
        ([vectors[:3]], ValueError, "whole number"),
    ]:
        with pytest.raises(error, match=message):
            bus.weigh(given, [], total)
    with pytest.raises(fields.BorrowError, match="overlaps"):
        bus.weigh([vectors], [], vectors[3:4])
    with pytest.raises(TypeError, match="needs `state=`"):
        fields.Bus(backend="cpu")


def test_atomics_may_overlap_each_other(bus):
    word = bus.zeros(1, "uint32")
    bus.count(word, word)
    assert word.numpy()[0] == 2


def test_modules_share_a_tensor_only_to_read_it(cpu_bus):
    x = np.ones(4, "u4")
    with fields.Bus(backend="cpu", lanes=32, state=0) as other, cpu_bus.borrow(x) as (a,):
        with other.borrow(x[2:]) as (b,), pytest.raises(fields.BorrowError, match="it too"):
            other.count(b, b)
        cpu_bus.fill(a, 0)
        with pytest.raises(fields.BorrowError, match="is writing it"), other.borrow(x):
            pass
