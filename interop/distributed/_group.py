"""What a user calls: each method checks its arguments with the other ranks, and then moves data."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import adapter as ad
from adapter._core.dtype import promote
from adapter._core.errors import named_errors
from adapter._core.layout import may_overlap_itself
from adapter._core.tensor import TensorLike
from adapter.ops._dispatch import Op
from adapter.ops._equation import parse
from adapter.ops._exchange import as_tensor
from adapter.ops._options import as_axis, as_int, as_ints, as_option

from . import _collectives, _experts
from ._collectives import as_reduction, even_counts
from ._meeting import Meeting
from ._wire import Wire

_PARTIAL_LINEAR = Op("row_parallel_linear", "_partial_sums.partial_linear")
_FINISH_LINEAR = Op("row_parallel_linear", "_partial_sums.finish_linear")
_PARTIAL_EINSUM = Op("einsum", "_partial_sums.partial_einsum")


class Group:
    """The processes of a PyTorch process group, by default all of them.

    Every rank must make the same calls in the same order. Each call first compares the ranks'
    shapes, dtypes and options, so that a mistake on one raises on all. `check=False` saves that
    message where no sizes need to travel.
    """

    def __init__(self, process_group: Any = None, *, check: bool = True) -> None:
        self._wire, self._checks = Wire(process_group), check

    @property
    def rank(self) -> int:
        """This process's number within the group."""
        return self._wire.rank

    @property
    def size(self) -> int:
        """How many processes there are."""
        return self._wire.size

    @property
    def device(self) -> ad.Device:
        """This process's GPU if the group has NCCL, and otherwise the CPU."""
        return self._wire.device

    def close(self) -> None:
        """Destroy the process group. Every rank should, before it exits."""
        self._wire.close()

    def shard(self, x: TensorLike, dim: int = 0) -> ad.Tensor:
        """A view of this rank's part of x along `dim`, as `tensor_split` cuts it."""
        with named_errors("shard"):
            x = as_tensor(x, "x")
            axis = as_axis("dim", dim, x.ndim)
        counts = even_counts(x.shape[axis], self.size)
        return x.narrow(axis, sum(counts[: self.rank]), counts[self.rank])

    def all_reduce(self, x: TensorLike, op: str = "sum") -> ad.Tensor:
        """Replace x by the ranks' `"sum"`, `"mean"`, `"max"` or `"min"` of it, and return it."""
        with self._meeting("all_reduce") as meeting:
            x = _writable(meeting.tensor("x", x))
            meeting.alike("x", x)
            meeting.agree(op=as_reduction(op, x.dtype))
        return _collectives.all_reduce(self._wire, "all_reduce", x, op)

    def broadcast(self, x: TensorLike, src: int = 0) -> ad.Tensor:
        """Replace x by that of rank `src` of this group, and return it."""
        with self._meeting("broadcast") as meeting:
            x, src = meeting.tensor("x", x), as_int("src", as_option("src", src))
            if not 0 <= src < self.size:
                raise ValueError(f"src must be from 0 to {self.size - 1}; got {src}")
            meeting.alike("x", x if src == self.rank else _writable(x))
            meeting.agree(src=src)
        return _collectives.broadcast(self._wire, "broadcast", x, src)

    def all_gather(self, x: TensorLike, dim: int = 0) -> ad.Tensor:
        """All ranks' x, joined along `dim`, on which their lengths may differ."""
        with self._meeting("all_gather", tells_sizes=True) as meeting:
            x = meeting.tensor("x", x)
            axis = as_axis("dim", dim, x.ndim)
            meeting.alike("x", x, [axis])
            meeting.tell_all(x.shape[axis])
        return _collectives.all_gather(self._wire, "all_gather", x, axis, meeting.counts)

    def reduce_scatter(self, x: TensorLike, op: str = "sum", dim: int = 0) -> ad.Tensor:
        """This rank's `shard` of what `all_reduce` gives. x stays as it is."""
        with self._meeting("reduce_scatter") as meeting:
            x = meeting.tensor("x", x)
            axis = as_axis("dim", dim, x.ndim)
            meeting.alike("x", x)
            meeting.agree(op=as_reduction(op, x.dtype), dim=axis)
            rows = x.transpose(0, axis)
        part = _collectives.reduce_scatter(self._wire, "reduce_scatter", rows, op)
        return part.transpose(0, axis)

    def all_to_all(
        self, x: TensorLike, counts: Sequence[int] | None = None
    ) -> tuple[ad.Tensor, list[int]]:
        """Send the next `counts[i]` rows of x to each rank i, by default as `shard` cuts them.

        It returns the rows that arrive, in the order of the ranks, and how many each has sent.
        """
        with self._meeting("all_to_all", tells_sizes=True) as meeting:
            x = meeting.tensor("x", x)
            if not x.ndim:
                raise ValueError("x must have shape [rows, ...]; got ()")
            sent: Sequence[int] = even_counts(x.shape[0], self.size)
            if counts is not None:
                sent = as_ints("counts", as_option("counts", _as_list(counts)))
            if len(sent) != self.size or min(sent) < 0 or sum(sent) != x.shape[0]:
                raise ValueError(
                    f"counts must share x's {x.shape[0]} rows among {self.size} ranks; got {sent}"
                )
            meeting.alike("x", x, [0])
            meeting.counts = sent
        received = [*meeting.counts]
        return _collectives.all_to_all(self._wire, "all_to_all", x, received, sent), received

    def column_parallel_linear(
        self,
        x: TensorLike,
        weight: TensorLike,
        bias: TensorLike | None = None,
        *,
        gather: bool = True,
        **options: Any,
    ) -> ad.Tensor:
        """`linear` of all of x, where each rank holds some output features.

        So `weight` is `[own, in]`, and `bias` and `residual` have `own` columns. Without `gather`,
        the result has only those too. For a gated activation, a rank's weight holds its rows of
        the gate and then its rows of the other half.
        """
        with self._meeting("column_parallel_linear", tells_sizes=gather) as meeting:
            x, weight = meeting.tensor("x", x), as_tensor(weight, "weight")
            if weight.ndim != 2:
                raise ValueError(f"weight must have shape [out, in]; got {weight.shape}")
            meeting.arguments(
                {"x": x, "weight": weight, "bias": bias, "gather": bool(gather), **options},
                {"weight": [0], "bias": [-1], "residual": [-1]},
            )
            y = ad.ops.linear(x, weight, bias, **options)
            meeting.tell_all(y.shape[-1])
        if not gather:
            return y
        op = "column_parallel_linear"
        return _collectives.all_gather(self._wire, op, y, y.ndim - 1, meeting.counts)

    def row_parallel_linear(
        self,
        x: TensorLike,
        weight: TensorLike,
        bias: TensorLike | None = None,
        *,
        activation: str | None = None,
        situ_beta: float = 0.0,
        situ_linear_beta: float = 0.0,
        residual: TensorLike | None = None,
    ) -> ad.Tensor:
        """`linear`, where each rank holds some input features. Every rank gets the whole result.

        So x is `[..., own]` and `weight` is `[out, own]`. `bias` and `residual` are whole on every
        rank, and count once. The sum is rounded once, after the activation.
        """
        caps = (situ_beta, situ_linear_beta)
        with self._meeting("row_parallel_linear") as meeting:
            x, addends = meeting.tensor("x", x), {"bias": bias, "residual": residual}
            part = _PARTIAL_LINEAR.call(x, weight, bias, residual, self.rank == 0, activation, caps)
            meeting.arguments({"x": x, "weight": weight, **addends}, {"x": [-1], "weight": [-1]})
            meeting.agree(activation=activation, situ_betas=[*map(float, caps)])
        total = _collectives.all_reduce(self._wire, "row_parallel_linear", part)
        result: ad.Tensor = _FINISH_LINEAR.call(total, x.dtype, activation, caps)
        return result

    def einsum(
        self, equation: str, *operands: TensorLike, label: str, gather: bool = True
    ) -> ad.Tensor:
        """`einsum`, where each rank holds a slice along `label` of every operand that has it.

        The other operands are whole. Every rank gets the whole result; or, without `gather`, its
        own slice of a result that has the label.
        """
        with self._meeting("einsum") as meeting:
            tensors = [meeting.tensor(f"operands[{i}]", x) for i, x in enumerate(operands)]
            inputs, output, sizes = parse(equation, [x.shape for x in tensors])
            if not isinstance(label, str) or label not in sizes:
                raise ValueError(f"label must be one of those in {equation!r}; got {label!r}")
            meeting.agree(equation=(inputs, output), label=label, gather=bool(gather))
            for i, (x, labels) in enumerate(zip(tensors, inputs, strict=True)):
                axes = [axis for axis, own in enumerate(labels) if own == label]
                # A slice of length 1 must not pass for an axis that broadcasts.
                if axes and x.shape[axes[0]] != sizes[label]:
                    raise ValueError(
                        f"label {label!r} has size 1 in operand {i} and {sizes[label]} in another, "
                        "but a sharded label cannot broadcast"
                    )
                meeting.alike(f"operands[{i}]", x, axes)
            if label in output:
                part = ad.ops.einsum(equation, *tensors)
            else:
                part = _PARTIAL_EINSUM.call(equation, tensors)
        if label not in output:
            dtype = functools.reduce(promote, [x.dtype for x in tensors])
            return _collectives.all_reduce(self._wire, "einsum", part).cast(dtype)
        return self.all_gather(part, output.index(label)) if gather else part

    def moe(
        self,
        x: TensorLike,
        router_logits: TensorLike,
        fc1_experts: TensorLike,
        fc2_experts: TensorLike,
        top_k: int,
        **options: Any,
    ) -> ad.Tensor:
        """`moe` of this rank's tokens, where each rank holds some consecutive experts.

        The router's logits cover all the experts. The options are those of `adapter.ops.moe`.
        """
        layer = {"fc1_experts": fc1_experts, "fc2_experts": fc2_experts, **options}
        return _experts.moe(self._wire, x, router_logits, top_k, layer)

    def routed_experts(
        self,
        x: TensorLike,
        expert_ids: TensorLike,
        expert_weights: TensorLike,
        fc1_experts: TensorLike,
        fc2_experts: TensorLike,
        **options: Any,
    ) -> ad.Tensor:
        """As `moe`, for callers who route themselves. The ids count all ranks' experts."""
        layer = {"fc1_experts": fc1_experts, "fc2_experts": fc2_experts, **options}
        return _experts.routed_experts(self._wire, x, expert_ids, expert_weights, layer)

    def _meeting(self, op: str, tells_sizes: bool = False) -> Meeting:
        return Meeting(self._wire, op, self._checks or tells_sizes)

    def __repr__(self) -> str:
        return f"Group(rank {self.rank} of {self.size}, '{self.device}')"


def _as_list(counts: Any) -> Any:
    return counts.tolist() if hasattr(counts, "tolist") else counts


def _writable(x: ad.Tensor) -> ad.Tensor:
    if not x._layout.writable:
        raise ValueError("x is read-only")
    if may_overlap_itself(x.shape, x.stride()):
        raise ValueError(
            "x cannot be written, since its elements may share memory: "
            f"shape {x.shape}, strides {x.stride()}"
        )
    return x
