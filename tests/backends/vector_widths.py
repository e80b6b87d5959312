"""Runs the kernels of AVX2 where there is AVX-512, and the shapes of AVX-512 elsewhere."""

import textwrap

from adapter._kernels.cpu import target
from tests.support import run_python

# LLVM splits the wider vectors, and pairs have portable code, so any processor can run these.
_WIDER = """
from adapter._kernels.cpu import target
target.LANES, target.WIDE, target.TILE_ROWS, target.MULTIPLIES_PAIRS = 16, 32, 12, True
"""
_NARROWER = """
from adapter._kernels.cpu import target
assert target.LANES == 8 and target.HAS_AVX2 and not target.HAS_AVX512
"""


def run_at_the_other_width(script):
    if target.HAS_AVX512:
        return run_python("-c", _NARROWER + textwrap.dedent(script), ADAPTER_CPU="avx2")
    return run_python("-c", _WIDER + textwrap.dedent(script))
