"""`device=` and `target=` as a stream or another device."""

import threading

import pytest

import adapter as ad

IN_PLACE = {
    "fill_": (lambda x, place: x.fill_(1, device=place), [[1, 1], [1, 1]]),
    "zero_": (lambda x, place: x.zero_(device=place), [[0, 0], [0, 0]]),
    "fill_diagonal_": (lambda x, place: x.fill_diagonal_(7, device=place), [[7, 1], [1, 7]]),
    "copy_": (lambda x, place: x.copy_(x[0, 0], target=place), [[0, 0], [0, 0]]),
    "uniform_": (lambda x, place: x.uniform_(2, 2, device=place), [[2, 2], [2, 2]]),
    "normal_": (lambda x, place: x.normal_(3, 0, device=place), [[3, 3], [3, 3]]),
    "exponential_": (lambda x, place: x.exponential_(1e300, device=place), [[0, 0], [0, 0]]),
    "bernoulli_": (lambda x, place: x.bernoulli_(device=place), [[0, 1], [1, 0]]),
    "random_": (lambda x, place: x.random_(4, 5, device=place), [[4, 4], [4, 4]]),
}
COPYING = {
    "fill": (lambda x, place: x.fill(5, device=place), [[5, 5], [5, 5]]),
    "fill_diagonal": (lambda x, place: x.fill_diagonal(7, device=place), [[7, 1], [1, 7]]),
}
CASES = IN_PLACE | COPYING
VALUES = [[0.0, 1.0], [1.0, 0.0]]


@pytest.mark.parametrize("name", CASES)
def test_the_op_is_queued_on_the_stream(name):
    (call, expected), x = CASES[name], ad.tensor(VALUES)
    stream, gate = ad.Stream.create("cpu"), threading.Event()
    with stream._queue:
        stream._queue.launch(gate.wait)
    try:
        result = call(x, stream)
        assert result.storage()._usage.writers == (stream._queue,)
    finally:
        gate.set()
    assert result.tolist() == expected and (result is x) == (name in IN_PLACE)


@pytest.mark.parametrize("name", COPYING)
def test_a_new_result_goes_where_it_is_told(device, name):
    call, expected = COPYING[name]
    for place in (device, ad.Stream.create(device)):
        result = call(ad.tensor(VALUES), place)
        assert (str(result.device), result.tolist()) == (device, expected)
    result = call(ad.tensor(VALUES, device=device), "cpu")
    assert (str(result.device), result.tolist()) == ("cpu", expected)


@pytest.mark.gpu
@pytest.mark.parametrize("name", IN_PLACE)
def test_in_place_a_stream_of_another_device_is_refused(device, name):
    x = ad.tensor(VALUES)
    with pytest.raises(ValueError, match=f"^{name}: .* is cuda:0, but x is on cpu"):
        IN_PLACE[name][0](x, ad.Stream.create(device))
    assert x.tolist() == VALUES


@pytest.mark.parametrize("name", CASES)
def test_a_released_stream_is_refused(name):
    stream = ad.Stream.create("cpu")
    stream.release()
    with pytest.raises(RuntimeError, match=f"^{name}: the stream has been released"):
        CASES[name][0](ad.tensor(VALUES), stream)
