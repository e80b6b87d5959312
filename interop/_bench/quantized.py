"""The suite `quantized`: `qlinear_woq` in every scheme, beside float weights and PyTorch's ops.

On a GPU, times are the device's alone.
"""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

import adapter as ad

from .fused import _name, _require_agreement
from .harness import Options, Table, duration, keep_freed_memory, race
from .peer import copy_bandwidth, device_seconds, peer_device

_INTEGERS = (
    *("int8", "q8_0", "int4", "int4_g64", "int4_g32"),
    *("q4_0", "mxfp4", "q4_k", "q5_k", "q6_k"),
)
_EVERY_SCHEME = [
    *((scheme, "exact_fp") for scheme in ("fp8_e4m3", "fp8_e5m2", "nf4")),
    *itertools.product(_INTEGERS, ("exact_fp", "int8")),
]
_SOME_SCHEMES = [("int8", "exact_fp"), ("int4", "exact_fp"), ("int4", "int8"), ("q4_k", "exact_fp")]
_INT4_GROUP = 128
_BASELINE = "PyTorch bfloat16"


class Sizes(NamedTuple):
    """Calls take turns over copies of a weight that fill `spread` bytes, which no cache holds."""

    weights: Sequence[tuple[int, int]]
    rows: Sequence[int]
    spread: int


_CPU = Sizes([(4096, 4096)], (1, 8, 32, 256), 512 << 20)
_GPU = Sizes([(8192, 8192), (28672, 8192)], (1, 8, 64, 2048), 512 << 20)
_QUICK = Sizes([(16, _INT4_GROUP)], (1,), 1)


class Contender(NamedTuple):
    """`multiply` takes x and the parts of a weight."""

    name: str
    multiply: Callable[..., Any]
    x: Any
    parts: Sequence[Any]

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)


def run(options: Options) -> None:
    on_gpu = options.device.type == "cuda"
    sizes = _QUICK if options.quick else _GPU if on_gpu else _CPU
    keep_freed_memory()
    bandwidth = copy_bandwidth(1 << 10 if options.quick else 1 << 30, options)
    torch.manual_seed(0)
    place = peer_device(options.device) or "cpu"
    for columns, depth in sizes.weights:
        weight = torch.randn(columns, depth, dtype=torch.bfloat16, device=place)
        for rows in sizes.rows:
            x = weight.new_empty(rows, depth).uniform_(-1, 1)
            table = Table(
                f"quantized: {rows} x {depth} bfloat16 by a weight of {columns} x {depth}; "
                f"a copy moves {bandwidth / 1e9:.1f} GB/s",
                ["weight", "time", "GB/s", "of copy", "GFLOP/s", "speed-up"],
            )
            schemes = _EVERY_SCHEME if rows == 1 else _SOME_SCHEMES
            baseline = None
            for contender in itertools.chain(
                _theirs(x, weight) if peer_device(options.device) else (),
                _ours(x, weight, _SOME_SCHEMES[2:3] if options.quick else schemes, options),
            ):
                seconds = _seconds(contender, sizes.spread, rows, options)
                baseline = seconds if contender.name == _BASELINE else baseline
                side = "PyTorch" if contender.name.startswith("PyTorch") else "adapter"
                case = f"{rows} x {columns} x {depth} {contender.name.removeprefix('PyTorch ')}"
                table.keep(case, {side: seconds}, contender.nbytes)
                table.row(
                    contender.name,
                    duration(seconds),
                    f"{contender.nbytes / seconds / 1e9:.1f}",
                    f"{contender.nbytes / seconds / bandwidth:.0%}",
                    f"{2 * rows * columns * depth / seconds / 1e9:.0f}",
                    f"{baseline / seconds:.2f}x" if baseline else "-",
                )


def _ours(
    x: Any, weight: Any, schemes: Sequence[tuple[str, str]], options: Options
) -> Iterator[Contender]:
    our_x, our_weight = (ad.from_dlpack(tensor).to(options.device) for tensor in (x, weight))
    yield Contender("bfloat16", ad.ops.linear, our_x, [our_weight])
    for scheme, mode in schemes:
        quantized = our_weight.quantize_to_scheme(scheme)
        multiply = functools.partial(ad.ops.qlinear_woq, compute_mode=mode)
        decoded = torch.from_dlpack(quantized.dequantize().to(str(x.device)))
        expected = F.linear(x.float(), decoded).bfloat16()
        _require_agreement(scheme, multiply(our_x, quantized), expected)
        name = scheme if mode == "exact_fp" else f"{scheme}, int8 activations"
        yield Contender(name, multiply, our_x, [quantized])


def _theirs(x: Any, weight: Any) -> Iterator[Contender]:
    """The speed of PyTorch's quantized ops does not depend on the values, so these are random."""
    for dtype in [torch.bfloat16] if x.is_cuda else [torch.bfloat16, torch.float32]:
        yield Contender(f"PyTorch {_name(dtype)}", F.linear, x.to(dtype), [weight.to(dtype)])
    for name, prepare in (("PyTorch int8", _their_int8), ("PyTorch int4", _their_int4)):
        try:
            multiply, parts = prepare(weight)
            multiply(x, *parts)
        except (AttributeError, RuntimeError) as error:
            print(f"{name}: not run: {str(error).splitlines()[0]:.80}")
        else:
            yield Contender(name, multiply, x, parts)


def _their_int8(weight: Any) -> tuple[Callable[..., Any], list[Any]]:
    codes = torch.randint_like(weight, -127, 128, dtype=torch.int8)
    return torch._weight_int8pack_mm, [codes, weight.new_ones(len(weight))]


def _their_int4(weight: Any) -> tuple[Callable[..., Any], list[Any]]:
    columns, depth = weight.shape
    factors = weight.new_ones(depth // _INT4_GROUP, columns, 2)
    if weight.is_cuda:
        pairs = torch.randint(256, (columns, depth // 2), dtype=torch.uint8, device=weight.device)
        product, codes = torch._weight_int4pack_mm, torch._convert_weight_to_int4pack(pairs, 8)
    else:
        nibbles = torch.randint_like(weight, 16, dtype=torch.int32)
        product = torch._weight_int4pack_mm_for_cpu
        codes = torch._convert_weight_to_int4pack_for_cpu(nibbles, 1)
    return lambda x, codes, factors: product(x, codes, _INT4_GROUP, factors), [codes, factors]


def _seconds(contender: Contender, spread: int, rows: int, options: Options) -> float:
    count = -(-spread // contender.nbytes)
    copies = itertools.cycle([copy.deepcopy(contender.parts) for _ in range(count)])

    def call() -> object:
        return contender.multiply(contender.x, *next(copies))

    if options.device.type == "cuda":
        call()
        return device_seconds(call, 16, options)
    # Idle threads of the last contender have gone to sleep while the copies were made.
    rounds, calls = (1, 1) if options.quick else (7, max(count // rows, 1))
    return race({"": call}, ad.synchronize, rounds=rounds, calls=calls, settle=0)[""]
