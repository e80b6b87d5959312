"""The installed PyTorch's OpInfo database, loaded at first use and kept from the other tests."""

import contextlib
import functools
import itertools
import os
import random
import warnings
import zlib
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.int64, torch.bool]
# Other releases have other entries and samples. They run, but are not counted.
IS_COUNTED_RELEASE = torch.__version__.startswith("2.13.")


class Sample(NamedTuple):
    """The arguments of one PyTorch call. An error case has its expected `error` and no dtype."""

    entry: str
    dtype: torch.dtype | None
    number: int
    args: tuple
    kwargs: dict
    error: str | None = None

    def __str__(self):
        args, kwargs = map_tensors(_Outline, (self.args, self.kwargs))
        return f"{self.entry} {self.dtype or repr(self.error)} #{self.number}: {args} {kwargs}"


class _Outline:
    def __init__(self, tensor):
        self.tensor = tensor

    def __repr__(self):
        return f"{str(self.tensor.dtype).removeprefix('torch.')}{list(self.tensor.shape)}"


def map_tensors(function, value, kind=torch.Tensor):
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {key: map_tensors(function, part, kind) for key, part in value.items()}
    if isinstance(value, list | tuple):
        parts = [map_tensors(function, part, kind) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    return value


def tensors_in(value, kind=torch.Tensor):
    found = []
    map_tensors(found.append, value, kind)
    return found


@contextlib.contextmanager
def contained(seed=0):
    """Seeds the three generators that PyTorch's samples use, and then puts them back."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed), np.random.seed(seed), torch.default_generator.manual_seed(seed)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        random.setstate(states[0]), np.random.set_state(states[1]), torch.set_rng_state(states[2])


@functools.cache
def op_infos():
    pytest.importorskip("expecttest", reason="PyTorch's OpInfo database needs `expecttest`")
    # Left alone, the import would freeze `torch.backends` for the rest of the process.
    keep_flags = mock.patch.object(torch.backends, "disable_global_flags")
    with contained(), keep_flags, mock.patch.dict(os.environ):
        from torch.testing._internal.common_methods_invocations import op_db
    return {info.full_name.replace("nn.functional.", "F."): info for info in op_db}


def seed_of(*parts):
    return zlib.crc32(repr(parts).encode())


def _arguments_of(given):
    return map_tensors(torch.Tensor.detach, ((given.input, *given.args), dict(given.kwargs)))


def samples(entry, dtype, limit=None):
    """The first `limit`, or all. Empty if PyTorch's op does not take the dtype on the CPU."""
    info = op_infos()[entry]
    if dtype not in info.supported_dtypes("cpu"):
        return []
    with contained(seed_of(entry, dtype)):
        # The method `sample_inputs` would also inspect the whole call stack, which is slow.
        drawn = itertools.islice(info.sample_inputs_func(info, "cpu", dtype, False), limit)
        return [
            Sample(entry, dtype, number, *_arguments_of(given))
            for number, given in enumerate(drawn)
        ]


def error_cases(entry):
    info = op_infos()[entry]
    if info.error_inputs_func is None:
        return []
    with contained(seed_of(entry)):
        cases = [(case.sample_input, case) for case in info.error_inputs_func(info, "cpu")]
    return [
        Sample(entry, None, number, *_arguments_of(given), case.error_regex)
        for number, (given, case) in enumerate(cases)
    ]
