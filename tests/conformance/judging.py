"""What PyTorch gives for a sample, and how near to it a result must be.

Shapes, dtypes, integers and bools must be equal. A float must be near PyTorch's result in the same
dtype, or near its result in float64 on the same inputs: PyTorch often rounds between the steps of
an op, and is then the less accurate. The tolerance depends on the dtype alone, never on the op.
"""

import functools
import warnings

import torch

from tests.conformance.database import map_tensors, op_infos, tensors_in
from tests.conformance.entries import ENTRIES
from tests.support import FLOAT32_NOISE, RELATIVE


def listed(results):
    results = results if isinstance(results, list | tuple) else [results]
    return [
        torch.tensor(part, dtype=torch.float64 if isinstance(part, float) else None)
        if isinstance(part, int | float)
        else part
        for part in results
    ]


def _in_float64(args, kwargs):
    """A `dtype=` that would round the input stays as it is."""
    dtype = kwargs.get("dtype")
    if dtype and dtype.is_floating_point and dtype == getattr(args[0], "dtype", dtype):
        kwargs = kwargs | {"dtype": torch.float64}
    return map_tensors(lambda x: x.double() if x.is_floating_point() else x, (args, kwargs))


def _copied(*values):
    return map_tensors(lambda x: x.clone(memory_format=torch.contiguous_format), values)


def _as_real(tensor):
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _typical_size(tensor):
    sizes = tensor.double().abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    return sizes.median().item() if len(sizes) else 0


class Expectation:
    def __init__(self, sample):
        self._sample, self._entry = sample, ENTRIES[sample.entry]
        self.results = self._from_pytorch(sample.args, sample.kwargs)

    @functools.cached_property
    def _wide_results(self):
        return self._settled(
            self._from_pytorch(*_in_float64(self._sample.args, self._sample.kwargs))
        )

    @property
    def is_view(self):
        """Whether PyTorch's results share the memory of its contiguous inputs."""
        args, kwargs = _copied(self._sample.args, self._sample.kwargs)
        given = {x.untyped_storage().data_ptr() for x in tensors_in(args) if x.numel()}
        return all(x.untyped_storage().data_ptr() in given for x in self._call(args, kwargs))

    def _from_pytorch(self, args, kwargs):
        return self._call(*map_tensors(torch.clone, (args, kwargs)))  # Some ops write to theirs.

    def _call(self, args, kwargs):
        info, oracle = op_infos()[self._sample.entry], self._entry.oracle
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
            return listed(oracle(info.op, *args, **kwargs) if oracle else info.op(*args, **kwargs))

    def _settled(self, results):
        settle = self._entry.settle
        return settle(results, *self._sample.args, **self._sample.kwargs) if settle else results

    def check(self, results, stored_as=None):
        """`stored_as` is the dtype of a destination that may differ from the result's."""
        sides = map(self._settled, (listed(results), self.results))
        for place, (actual, expected) in enumerate(zip(*sides, strict=True)):
            computed_as = expected.dtype
            expected = expected.to(stored_as or computed_as)
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            if torch.equal(actual, expected):
                continue
            wide = self._wide_results[place]
            if computed_as.is_floating_point or computed_as.is_complex:
                actual, expected, wide = map(_as_real, (actual, expected, wide))
                wrong = ~(self._is_near(actual, expected) | self._is_near(actual, wide))
            else:
                wrong = actual != expected
            assert not wrong.any(), (
                f"{wrong.sum()} of {wrong.numel()} values are wrong: {actual[wrong][:4].tolist()} "
                f"for {expected[wrong][:4].tolist()}, or {wide[wrong][:4].tolist()} in float64"
            )

    def _is_near(self, actual, reference):
        dtype = actual.dtype
        # A sum that cancels keeps the rounding errors of its terms.
        scale = max(map(_typical_size, [reference, *tensors_in(self._sample.args)]))
        noise = min(RELATIVE[dtype], FLOAT32_NOISE) * scale
        near = torch.isclose(actual.double(), reference.double(), RELATIVE[dtype], noise, True)
        return near | (actual == reference.to(dtype))
