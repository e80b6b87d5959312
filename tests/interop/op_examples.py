"""A call of every op, taken from the examples in its docstring."""

import doctest
import functools
import inspect

import numpy as np
import pytest

import adapter as ad
from interop.ops._signatures import mapped

_contiguous = ad.ops.contiguous


def copied(value, convert=lambda x: x):
    """With a new array in place of each Tensor."""
    return mapped(
        lambda x: convert(_contiguous(x, force_copy=True)) if type(x) is ad.Tensor else x, value
    )


@functools.cache
def calls_of(name):
    """The positional and the keyword arguments of each call, as they were before it."""
    calls, examples = [], doctest.DocTestParser().get_examples(getattr(ad.ops, name).__doc__)
    if not examples:  # An in-place form refers to the plain one.
        return calls_of(name.rstrip("_"))

    def recording(function):
        def record(*given, **named):
            calls.append(copied((given, named)))
            return function(*given, **named)

        return record

    with pytest.MonkeyPatch.context() as patch:
        for owner in (ad.ops, ad.Tensor):
            if inspect.isfunction(getattr(owner, name, None)):
                patch.setattr(owner, name, recording(getattr(owner, name)))
        scope = {"ad": ad, "np": np}
        for example in examples:
            exec(example.source, scope)
    return calls
