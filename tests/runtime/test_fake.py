"""Fake tensors plan as real ones do, with no memory and no device."""

import copy
import doctest
import functools
import inspect

import numpy as np
import pytest

import adapter as ad
from adapter import ops
from adapter._backends import open_backends
from tests.support import SIZED_BY_DATA


def fake(*shape, dtype=ad.float32, device="cuda:7"):
    return ad.Tensor.fake(ad.FakeTensor(shape, dtype, device))


def as_fake(value):
    if isinstance(value, list | tuple):
        return type(value)(map(as_fake, value))
    return ad.Tensor.fake(value) if isinstance(value, ad.Tensor) else value


def listed(results):
    return results if isinstance(results, tuple | list) else [results]


def facts(results):
    return [(x.shape, x.scheme if x.is_quantized else x.dtype) for x in listed(results)]


def test_every_op_gives_the_real_shapes_and_dtypes(monkeypatch):
    """Each call in the ops' own examples is repeated on fakes."""
    checked, refused = set(), set()

    def with_fakes_too(name, function):
        @functools.wraps(function)
        def both(*given, **named):
            fakes, named_fakes = as_fake(given), {k: as_fake(v) for k, v in named.items()}
            result = function(*given, **named)
            if any(getattr(value, "is_fake", False) for value in given):
                return result
            try:
                faked = function(*fakes, **named_fakes)
            except RuntimeError as error:
                assert "fake" in str(error), name
                refused.add(name)
            else:
                assert facts(faked) == facts(result), name
                assert all(x.is_fake for x in listed(faked)), name
            checked.add(name.rstrip("_"))
            return result

        return both

    for name in ops.__all__:
        with monkeypatch.context() as patch:
            for owner in (ops, ad.Tensor):
                if inspect.isfunction(getattr(owner, name, None)):
                    patch.setattr(owner, name, with_fakes_too(name, getattr(owner, name)))
            scope = {"ad": ad, "np": np}
            for example in doctest.DocTestParser().get_examples(getattr(ops, name).__doc__):
                exec(example.source, scope)
    assert " ".join(sorted({name.rstrip("_") for name in ops.__all__} - checked)) == ""
    assert refused == SIZED_BY_DATA


def test_a_huge_model_on_a_missing_gpu_costs_nothing():
    x, weight = fake(8, 1 << 20, 4096), fake(1 << 20, 4096, dtype=ad.bfloat16)
    y = ops.linear(x.rms_norm([4096]), weight).swiglu().reshape(8, 1 << 20, -1, 128).transpose(1, 2)
    y = ops.attention(y.rotary_embedding(), y, y).to("cuda:6", ad.float16)
    assert (y.shape, y.dtype, str(y.device)) == ((8, 4096, 1 << 20, 128), ad.float16, "cuda:6")
    assert y.is_fake and y.shape_host().tolist() == list(y.shape) and ad.ones_like(y).is_fake
    assert ad.explain(y.softmax).steps == () and "fake" in repr(y) and copy.deepcopy(y).is_fake
    assert all(backend.device.index < 6 for backend in open_backends())


def test_fake_and_real_operands_give_a_fake(device):
    x, real = fake(2, device=device), ad.ones(2, device=device)
    with ad.tracing():
        assert (x + real * 2).is_fake
    assert x.add_(real) is x and x.copy_(ad.ones(2)).is_fake and not real.is_fake
    for write in (real.add_, real.copy_, lambda x: ops.neg(x, out=real)):
        with pytest.raises(ValueError, match=r"is fake, so .* cannot be given values"):
            write(x)
    with pytest.raises(ValueError, match="src is fake"):
        real.copy_(fake(2))
    assert real.tolist() == [1, 1]


def test_ops_on_fakes_check_their_arguments():
    with pytest.raises(ValueError, match=r"add: other has shape \(3,\)"):
        fake(2) + fake(3)
    with pytest.raises(ValueError, match=r"FakeTensor: shape \(-1,\) has a negative size"):
        fake(-1)
    with pytest.raises(TypeError, match="fake: spec must be a FakeTensor; got 3"):
        ad.Tensor.fake(3)


@pytest.mark.parametrize("read", ["item", "tolist", "numpy", "bytes", "data_ptr", "__dlpack__"])
def test_reading_raises(read):
    with pytest.raises(RuntimeError, match=f"{read}: the tensor is fake"):
        getattr(fake(1, device="cpu"), read)()
