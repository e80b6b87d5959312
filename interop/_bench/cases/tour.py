"""What `adapter bench` runs when it is asked for nothing in particular."""

from __future__ import annotations

from typing import Any

import adapter as ad

from .case import Case, expand, overridden

# Compiling takes PyTorch seconds a case, so it enters only where it can fuse.
_EAGER = {"skip": "compile"}
_CAUSAL = {"options": {"causal": True}}
# Each with its sizes for the CPU and for a GPU.
_STOPS: list[tuple[dict[str, Any], dict[str, Any], dict[str, Any]]] = [
    ({"op": "matmul", **_EAGER}, {"mnk": "64..1024"}, {"mnk": "256..4096"}),
    ({"op": "matmul", "dtype": "bf16", **_EAGER}, {"mnk": 512}, {"mnk": 4096}),
    (
        {"op": "linear", "dtype": "bf16", **_EAGER},
        {"m": 1, "n": 8192, "k": 4096},
        {"m": 1, "n": 28672, "k": 4096},
    ),
    (
        {"op": "abcd,cdij->abij", **_EAGER},
        {"abcd": 40, "ij": 12},
        {"abcd": 96, "ij": 32},
    ),
    ({"op": "mhkn,ukvh->munv", **_EAGER}, {"mnuv": 32, "hk": 24}, {"mnuv": 64, "hk": 48}),
    ({"op": "bij,bjk->bik", **_EAGER}, {"b": 200000, "ijk": 4}, {"b": 4000000, "ijk": 4}),
    (
        {"op": "attention", "dtype": "bf16", **_CAUSAL, **_EAGER},
        {"b": 1, "h": 8, "qk": 512, "d": 64},
        {"b": 2, "h": 16, "qk": 2048, "d": 128},
    ),
    (
        {"op": "softmax", **_EAGER},
        {"m": 2048, "n": "64,256,1024,4096"},
        {"m": 8192, "n": "256,1024,4096,8192"},
    ),
    ({"op": "sum", "options": {"dim": 0}, **_EAGER}, {"mn": 4096}, {"mn": 8192}),
    ({"op": "copy", "layouts": "column", **_EAGER}, {"mn": 3000}, {"mn": 8192}),
    ({"op": "rms_norm"}, {"m": 2048, "n": 4096}, {"m": 16384, "n": 4096}),
    ({"op": "swiglu", "dtype": "bf16"}, {"m": 2048, "n": 4096}, {"m": 16384, "n": 4096}),
]
_QUICK = [
    {"op": "matmul", "sizes": {"mnk": "16,32"}, **_EAGER},
    {"op": "softmax", "sizes": {"m": 4, "n": 32}, **_EAGER},
]


def tour(device: ad.Device, quick: bool, overrides: dict[str, Any]) -> list[Case]:
    on_gpu = device.type == "cuda"
    entries = [{**entry, "sizes": gpu if on_gpu else cpu} for entry, cpu, gpu in _STOPS]
    entries = _QUICK if quick else entries
    return [case for entry in entries for case in expand(overridden(entry, overrides))]
