"""Tensors of random bits, and safetensors files written byte by byte."""

import json
import os

import numpy as np
import torch

import adapter as ad
from adapter.ops._transfer import tensor_on
from tests.support import get

PACKED = [ad.float4_e2m1fn, ad.int4, ad.uint4]
# What the safetensors library reads and writes as it is.
PLAIN = [
    *(torch.bool, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64),
    *(torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu),
]


def random_bits(shape, dtype, seed=0):
    count = int(np.prod(shape)) * dtype.itemsize
    data = np.random.default_rng(seed).integers(0, 2 if dtype is torch.bool else 256, count + 16)
    return torch.from_numpy(data.astype(np.uint8))[:count].view(dtype).reshape(shape)


def facts(tensors):
    """Each tensor's dtype, shape and bytes, which compare equal even if it holds NaN."""

    def of(tensor):
        tensor = get(tensor) if isinstance(tensor, ad.Tensor) else tensor
        dense = torch.empty(tensor.numel(), dtype=tensor.dtype)
        dense.view(tensor.shape).copy_(tensor)
        return tensor.dtype, tuple(tensor.shape), dense.view(torch.uint8).numpy().tobytes()

    return {name: of(tensor) for name, tensor in tensors.items()}


def pack(codes):
    flat = np.append(codes.ravel(), [0] * (codes.size % 2)).astype(np.uint8)
    return (flat[0::2] | flat[1::2] << 4).tobytes()


def packed_tensor(data, shape, dtype, device="cpu"):
    holder = ad.from_numpy(np.frombuffer(data, np.uint8).copy()).to(device)
    return tensor_on(holder.storage(), shape, dtype)


def packed_bytes(tensor):
    return tensor_on(tensor.storage(), (tensor.nbytes,), ad.uint8).to("cpu").numpy().tobytes()


def entry(dtype="U8", shape=(4,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def file_bytes(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def contents_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))
