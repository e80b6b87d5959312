"""A cuBLASLt matrix product, planned once for fixed shapes, strides and alignments."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._core.dtype import DType, bfloat16, float16, float32
from ..._core.errors import VendorError
from .driver import INSTALL_HINT, import_binding
from .gpu import Gpu

_DATA_TYPES = {float32: 0, float16: 2, bfloat16: 14}  # cudaDataType_t
_COMPUTE_32F = 68  # Never TF32.
_REDUCE_IN_COMPUTE_TYPE = 2  # The other split-K schemes would add in a 16-bit result's dtype.
_NOT_SUPPORTED = 15
_MAX_WORKSPACE = 32 << 20
_ONE, _ZERO = ctypes.c_float(1), ctypes.c_float(0)
_ALPHA, _BETA = ctypes.addressof(_ONE), ctypes.addressof(_ZERO)


class Matrix(NamedTuple):
    """Column-major, as stored. With `transposed`, the product uses its transpose."""

    dtype: DType
    rows: int
    columns: int
    leading: int
    batch_stride: int
    alignment: int
    transposed: bool


@functools.cache
def _binding() -> Any:
    return import_binding("nvmath.bindings.cublasLt", "nvmath-python")


@contextlib.contextmanager
def _reported(doing: str) -> Iterator[None]:
    lt = _binding()
    try:
        yield
    except lt.cuBLASLtError as error:
        raise VendorError(
            f"{doing} failed in cuBLASLt: {error}", "cuBLASLt", error.status
        ) from error
    except VendorError:
        raise
    except RuntimeError as error:
        message = f"{doing} needs cuBLASLt, which did not load ({error}); {INSTALL_HINT}"
        raise VendorError(message, "cuBLASLt") from error


def version() -> str:
    with _reported("a matrix product"):
        number = _binding().get_version()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


@functools.cache
def _handle(gpu: Gpu) -> int:
    return int(_binding().create())


class Product:
    """d = epilogue(a @ b + bias), over `batch` matrices. `is_supported` says if it can run.

    `epilogue` is a name from cublasLtEpilogue_t. A bias has an entry for each row of d.
    """

    def __init__(
        self, op: str, gpu: Gpu, a: Matrix, b: Matrix, d: Matrix, batch: int, epilogue: str,
        bias_alignment: int,
    ) -> None:  # fmt: skip
        self._op = op
        self._lt = lt = _binding()
        owned = contextlib.ExitStack()
        weakref.finalize(self, owned.close).atexit = False
        with _reported(op), gpu.current():
            self._handle = _handle(gpu)
            self._operation = lt.matmul_desc_create(_COMPUTE_32F, _DATA_TYPES[float32])
            owned.callback(lt.matmul_desc_destroy, self._operation)
            describe = _setter(
                lt.matmul_desc_set_attribute, self._operation, lt.MatmulDescAttribute
            )
            describe("TRANSA", ctypes.c_int32(a.transposed))
            describe("TRANSB", ctypes.c_int32(b.transposed))
            describe("EPILOGUE", ctypes.c_uint32(lt.Epilogue[epilogue]))
            self._bias = ctypes.c_void_p(bias_alignment)
            if bias_alignment:
                # The heuristic reads only the alignment of this pointer; `run` sets the real one.
                describe("BIAS_POINTER", self._bias)
            self._layouts = [self._layout(matrix, batch, owned) for matrix in (a, b, d)]
            self._choose_algorithm({"A": a, "B": b, "C": d, "D": d})

    def _layout(self, matrix: Matrix, batch: int, owned: contextlib.ExitStack) -> int:
        lt = self._lt
        layout: int = lt.matrix_layout_create(
            _DATA_TYPES[matrix.dtype], matrix.rows, matrix.columns, matrix.leading
        )
        owned.callback(lt.matrix_layout_destroy, layout)
        if batch > 1:
            describe = _setter(lt.matrix_layout_set_attribute, layout, lt.MatrixLayoutAttribute)
            describe("BATCH_COUNT", ctypes.c_int32(batch))
            describe("STRIDED_BATCH_OFFSET", ctypes.c_int64(matrix.batch_stride))
        return layout

    def _choose_algorithm(self, matrices: dict[str, Matrix]) -> None:
        lt, (a, b, d) = self._lt, self._layouts
        self._result, found = lt.MatmulHeuristicResult(1), ctypes.c_int32()
        preference = lt.matmul_preference_create()
        try:
            prefer = _setter(
                lt.matmul_preference_set_attribute, preference, lt.MatmulPreferenceAttribute
            )
            prefer("MAX_WORKSPACE_BYTES", ctypes.c_uint64(_MAX_WORKSPACE))
            prefer("REDUCTION_SCHEME_MASK", ctypes.c_uint32(_REDUCE_IN_COMPUTE_TYPE))
            for name, matrix in matrices.items():
                prefer(f"MIN_ALIGNMENT_{name}_BYTES", ctypes.c_uint32(matrix.alignment))
            lt.matmul_algo_get_heuristic(
                self._handle, self._operation, a, b, d, d, preference,
                1, self._result.ptr, ctypes.addressof(found),
            )  # fmt: skip
        except lt.cuBLASLtError as error:
            if error.status != _NOT_SUPPORTED:
                raise
        finally:
            lt.matmul_preference_destroy(preference)
        self.is_supported = found.value > 0
        self.workspace_bytes = int(np.asarray(self._result.workspace_size).item()) if found else 0
        self._algorithm = self._result.ptr  # The algorithm is the result's first member.

    def run(self, stream: int, a: int, b: int, d: int, workspace: int, bias: int = 0) -> None:
        lt, (a_layout, b_layout, d_layout) = self._lt, self._layouts
        try:
            if bias:
                self._bias.value = bias
                attribute = lt.MatmulDescAttribute.BIAS_POINTER
                lt.matmul_desc_set_attribute(
                    self._operation, attribute, ctypes.addressof(self._bias), 8
                )
            lt.matmul(
                self._handle, self._operation, _ALPHA, a, a_layout, b, b_layout, _BETA,
                d, d_layout, d, d_layout, self._algorithm, workspace, self.workspace_bytes, stream,
            )  # fmt: skip
        except lt.cuBLASLtError:
            with _reported(self._op):
                raise


def _setter(set_attribute: Any, target: int, names: Any) -> Callable[[str, Any], None]:
    def set_one(name: str, value: Any) -> None:
        set_attribute(target, names[name], ctypes.addressof(value), ctypes.sizeof(value))

    return set_one
