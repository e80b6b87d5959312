"""One sample through every form of our op: function, method, `out=`, in place and on fakes."""

import inspect

import pytest
import torch

import adapter as ad
from tests.conformance.database import map_tensors, tensors_in
from tests.conformance.entries import calls_for
from tests.conformance.judging import Expectation
from tests.support import SIZED_BY_DATA, assert_equal, get, put

BAD_INPUT = (ValueError, TypeError, IndexError)
VIEWS_IN_PLACE = ("squeeze_", "unsqueeze_")


def _arguments(call, device, place):
    args, kwargs = map_tensors(place, (call.args, call.kwargs))
    if "device" in kwargs:
        kwargs["device"] = device
    return map_tensors(
        lambda dtype: getattr(ad, str(dtype).removeprefix("torch.")), (args, kwargs), torch.dtype
    )


def _fetched(results):
    return map_tensors(lambda tensor: get(tensor.contiguous()), results, ad.Tensor)


def _method(name):
    def method(x, *args, **kwargs):
        member = getattr(x, name)
        return member if isinstance(member, ad.Tensor) else member(*args, **kwargs)

    return method


def _function(name):
    return getattr(ad.ops, name, None) or getattr(ad, name, None) or _method(name)


def in_place_form(name):
    return f"{name}_" if f"{name}_" in ad.ops.__all__ else None


def _writes_x(name):
    return name.endswith("_") and not name.endswith("__")


def _takes_out(function):
    return "out" in inspect.signature(function).parameters


def _has_its_own_method(name, args):
    if getattr(ad.Tensor, name, None) in (None, _function(name)):
        return False
    # The method `where` takes its tensors in another order.
    return isinstance(args[0], ad.Tensor) and name != "where"


def run_sample(sample, device, layout):
    expectation = Expectation(sample)

    def place(tensor):
        return put(tensor, device, layout)

    for call in calls_for(sample):
        args, kwargs = _arguments(call, device, place)
        function = _function(call.op)
        results = function(*args, **kwargs)
        expectation.check(_fetched(results))
        if _writes_x(call.op):
            assert results is args[0]
            continue
        if _has_its_own_method(call.op, args):
            expectation.check(_fetched(_method(call.op)(*args, **kwargs)))
        if _takes_out(function):
            (expected,) = expectation.results
            out = place(torch.ones_like(expected))
            assert function(*args, **kwargs, out=out) is out
            expectation.check(_fetched(out))
        given = tensors_in((args, kwargs), ad.Tensor)
        for now, before in zip(given, tensors_in((call.args, call.kwargs)), strict=True):
            if not torch.equal(_fetched(now), before):  # It may hold NaN.
                assert_equal(now.contiguous(), before)
        if layout == "dense":
            _check_fakes(call.op, args, kwargs, results)
        if in_place_form(call.op):
            _check_in_place(in_place_form(call.op), args, kwargs, expectation)


def _check_fakes(name, args, kwargs, results):
    def facts(results):
        return [(x.shape, x.dtype, x.device) for x in tensors_in(results, ad.Tensor)]

    args, kwargs = map_tensors(ad.Tensor.fake, (args, kwargs), ad.Tensor)
    try:
        faked = _function(name)(*args, **kwargs)
    except RuntimeError as error:
        # These read a size or a number from a tensor.
        assert name in {*SIZED_BY_DATA, "item", "narrow", "index", "index_put", "__getitem__"}, (
            error
        )
        assert "fake" in str(error)
    else:
        assert facts(faked) == facts(results)


def _check_in_place(name, args, kwargs, expectation):
    """It writes the result if x can hold that, and otherwise raises."""
    (expected,), x = expectation.results, args[0]
    dtype = getattr(torch, x.dtype.name)
    if kwargs.get("dtype"):
        return  # The in-place forms keep x's.
    fits = x.shape == expected.shape or name in VIEWS_IN_PLACE
    if fits and torch.can_cast(expected.dtype, dtype):
        assert _method(name)(*args, **kwargs) is x
        expectation.check(_fetched(x), stored_as=dtype)
    else:
        with pytest.raises(BAD_INPUT, match=f"^{name}: "):
            _method(name)(*args, **kwargs)


def run_sharing_memory(sample, device):
    """A view in PyTorch is one here. A destination may overlap any input, but not itself."""
    expectation = Expectation(sample)
    for call in calls_for(sample):
        function = _function(call.op)
        if expectation.is_view:
            args, kwargs = _arguments(call, device, lambda tensor: put(tensor, device))
            given = [x.storage().data_ptr() for x in tensors_in(args, ad.Tensor)]
            for result in tensors_in(function(*args, **kwargs), ad.Tensor):
                assert result.storage().data_ptr() in given, "it is a copy"
        if _takes_out(function):
            (expected,) = expectation.results
            for shared in tensors_in((call.args, call.kwargs)):
                if shared.dtype == expected.dtype:
                    _check_overlap(call, device, shared, expectation, shift=0)
                    _check_overlap(call, device, shared, expectation, shift=1)
        _check_refusals(call, device, expectation.results[0])


def _unwritable(values, device):
    if values.numel() > 1:
        yield put(values.flatten()[0], device).expand(tuple(values.shape)), "may share memory"
    if device == "cpu" and values.dtype is not torch.bfloat16:
        frozen = values.numpy().copy()
        frozen.flags.writeable = False
        yield ad.from_numpy(frozen), "is read-only"


def _check_refusals(call, device, expected):
    args, kwargs = _arguments(call, device, lambda tensor: put(tensor, device))
    x, in_place = call.args[0], call.op if _writes_x(call.op) else in_place_form(call.op)
    if _takes_out(_function(call.op)):
        for out, complaint in _unwritable(expected, device):
            with pytest.raises(ValueError, match=f"^{call.op}: out .*{complaint}"):
                _function(call.op)(*args, **kwargs, out=out)
    if in_place in (None, *VIEWS_IN_PLACE) or kwargs.get("dtype"):
        return
    if (x.shape, x.dtype) == (expected.shape, expected.dtype):
        for target, complaint in _unwritable(x, device):
            with pytest.raises(ValueError, match=f"^{in_place}: x .*{complaint}"):
                _function(in_place)(target, *args[1:], **kwargs)


def _check_overlap(call, device, shared, expectation, shift):
    """`out` starts `shift` elements into the input `shared`."""
    (expected,) = expectation.results
    buffer = put(torch.cat([shared.flatten(), expected.new_ones(expected.numel() + 1)]), device)
    inside = buffer[: shared.numel()].reshape(tuple(shared.shape))
    out = buffer[shift : shift + expected.numel()].reshape(tuple(expected.shape))
    args, kwargs = _arguments(call, device, lambda x: inside if x is shared else put(x, device))
    _function(call.op)(*args, **kwargs, out=out)
    expectation.check(_fetched(out))


def run_error_case(sample, device):
    """The error must be our own check's, not Python's complaint about a signature."""

    def place(tensor):
        # An axis that repeats one element stays so, since some cases write to one.
        first = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
        return put(first, device).expand(tuple(tensor.shape))

    for call in calls_for(sample):
        args, kwargs = _arguments(call, device, place)
        with pytest.raises(BAD_INPUT, match=f"^{call.op}: "):
            _function(call.op)(*args, **kwargs)
            ad.synchronize()
