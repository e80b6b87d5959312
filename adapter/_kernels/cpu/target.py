"""The processor to compile for, and the vector shapes that suit it."""

from __future__ import annotations

import os
import re

from llvmlite import binding

TRIPLE: str = binding.get_process_triple()
IS_X86 = TRIPLE.startswith("x86_64")

_choice = os.environ.get("ADAPTER_CPU", "native")
if _choice not in ("native", "avx2", "portable"):
    raise ValueError(f"ADAPTER_CPU must be 'native', 'avx2' or 'portable'; got {_choice!r}")


def _host_features() -> str:
    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot read them on every platform.
        return ""


FEATURES = _host_features() if _choice != "portable" else ""
if _choice == "avx2":
    FEATURES = re.sub(r"\+(?=avx[^2,]|amx)", "-", FEATURES)
CPU_NAME: str = binding.get_host_cpu_name() if FEATURES else "generic"
_has = FEATURES.split(",").__contains__

CONVERTS_FLOAT16 = _has("+f16c") or TRIPLE.startswith(("aarch64", "arm64"))
# Floats in a vector. LLVM splits a vector that is wider than the registers.
LANES = 16 if _has("+avx512f") else 8 if _has("+avx") else 4
# Streaming loops take two registers at a time, which also hides the latency of their sums.
WIDE = 2 * LANES
# A matrix product keeps TILE_ROWS x WIDE sums in registers: 12 of 16, or 24 of 32.
TILE_ROWS = 6 if IS_X86 and LANES < 16 else 12
HAS_AVX2 = _has("+avx2")
HAS_AVX512 = all(_has(f"+avx512{part}") for part in ("f", "bw", "dq", "vl"))
HAS_BFLOAT16 = HAS_AVX512 and _has("+avx512bf16")
HAS_VNNI = HAS_AVX512 and _has("+avx512vnni")
# These were measured on Zen 4, and nothing is known of other makers' AVX-512.
_IS_RECENT_ZEN = HAS_BFLOAT16 and CPU_NAME.startswith("znver")
# A pair of bfloat16 takes the time of one float32.
MULTIPLIES_PAIRS = _IS_RECENT_ZEN
# A loop that only reads is up to a fifth slower with prefetches than without.
READS_AHEAD_ALONE = _IS_RECENT_ZEN
