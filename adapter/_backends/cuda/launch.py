"""Adds one of our kernels to a program."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Collection, Sequence

from ..._core.arguments import Argument, Packed
from ..._core.primitives import Lookup
from ..._core.program import Program
from ..._core.value import Value
from .driver import cuda, failure
from .runtime import CudaRuntime, runtime_of
from .source import Kernel

PACK_BYTES = 16
_MAX_BLOCKS = 2**31 - 1
_MAX_ARGUMENT_BYTES = 4096


def launch(
    program: Program,
    file: str,
    name: str,
    arguments: Sequence[Argument],
    *,
    blocks: int,
    threads: int,
    shared_bytes: int = 0,
    unaligned: Collection[Value] = (),
    checks_indices: bool = False,
) -> None:
    """`unaligned` lists operands that the kernel reads at offsets that may split a pack."""
    runtime = program.backend
    assert isinstance(runtime, CudaRuntime)
    packed = Packed(arguments, lambda x: x.row_alignment >= PACK_BYTES and x not in unaligned)
    words = bytearray(struct.pack(f"={packed.codes}", *packed.words))
    if blocks > _MAX_BLOCKS or len(words) > _MAX_ARGUMENT_BYTES:
        raise ValueError(
            "the operands have too many rows, or axes that cannot be merged, for a GPU"
        )
    function = runtime.function(Kernel(file, name, threads, packed.forms), shared_bytes)
    views = {"q": memoryview(words).cast("q"), "d": memoryview(words).cast("d")}
    places = [(views[packed.codes[slot]], slot) for slot in packed.slots]
    # The kernel's one parameter is a struct of all the words. The driver copies it during the call.
    parameters = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(words)))
    stream, faults, op = runtime.stream.handle, runtime.faults, program.op

    def run(*operands: int) -> None:
        for (view, slot), operand in zip(places, operands, strict=True):
            view[slot] = operand
        if checks_indices:
            faults.may_exist = True
        (status,) = cuda.cuLaunchKernel(
            function,
            blocks,
            1,
            1,
            threads,
            1,
            1,
            shared_bytes,
            stream,
            ctypes.addressof(parameters),
            0,
        )
        if status:
            raise failure(status, f"{op}: launching {name}")

    program.launch(run, packed.operands, "adapter", name)


def pack_length(*operands: object) -> int:
    """How many elements a thread takes at once, so that every operand moves 16 bytes or more."""
    return PACK_BYTES // min(x.dtype.itemsize for x in operands if isinstance(x, Value))


def index_rule(lookup: Lookup | None) -> Argument:
    """The words of an IndexRule."""
    if lookup is None:
        return [0, 0, 0, 0, 0]
    faults = runtime_of(lookup.indices).faults
    site = faults.site(lookup.indices.program.op, lookup.indices.name)
    return [lookup.size, lookup.stride, lookup.low, faults.address, site]
