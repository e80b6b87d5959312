"""A cuBLASLt matrix product, planned once for fixed shapes, strides and alignments."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..._core import dtype as dtypes
from ..._core.dtype import DType
from ..._core.errors import VendorError
from .driver import INSTALL_HINT, import_binding
from .gpu import Gpu

_DATA_TYPES = {  # cudaDataType_t
    dtypes.float32: 0,
    dtypes.float64: 1,
    dtypes.float16: 2,
    dtypes.int8: 3,
    dtypes.complex64: 4,
    dtypes.complex128: 5,
    dtypes.int32: 10,
    dtypes.bfloat16: 14,
    dtypes.float8_e4m3fn: 28,
    dtypes.float8_e5m2: 29,
}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32I, _COMPUTE_32F_FAST_TF32 = 68, 70, 72, 77
_FLOATS, _DOUBLES, _INTS = ctypes.c_float * 4, ctypes.c_double * 4, ctypes.c_int32 * 4
# For a result's dtype: the compute type, the dtype of alpha and beta, and room for their parts.
_ARITHMETIC: dict[DType, tuple[int, DType, Any]] = {
    **dict.fromkeys(dtypes.MODEL_FLOATS, (_COMPUTE_32F, dtypes.float32, _FLOATS)),
    dtypes.complex64: (_COMPUTE_32F, dtypes.complex64, _FLOATS),
    dtypes.float64: (_COMPUTE_64F, dtypes.float64, _DOUBLES),
    dtypes.complex128: (_COMPUTE_64F, dtypes.complex128, _DOUBLES),
    dtypes.int32: (_COMPUTE_32I, dtypes.int32, _INTS),
}
_REDUCE_IN_COMPUTE_TYPE = 2  # The other split-K schemes would add in a 16-bit result's dtype.
_OUTER_VECTOR_SCALES = 3
# From the heuristic, INVALID_VALUE, ARCH_MISMATCH and NOT_SUPPORTED all mean: go another way.
_REFUSALS = (7, 8, 15)
_MAX_WORKSPACE = 32 << 20
# How many of the heuristic's algorithms autotuning tries.
RANKS = 6


class Matrix(NamedTuple):
    """Column-major, as stored. With `transposed`, the product uses its transpose."""

    dtype: DType
    rows: int
    columns: int
    leading: int
    batch_stride: int
    alignment: int
    transposed: bool


class _Result(ctypes.Structure):
    """cublasLtMatmulHeuristicResult_t. The binding's own class is far slower to make and read."""

    _fields_ = (
        ("algorithm", ctypes.c_uint64 * 8),
        ("workspace_bytes", ctypes.c_size_t),
        ("state", ctypes.c_int),
        ("waves", ctypes.c_float),
        ("reserved", ctypes.c_int * 4),
    )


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


def version_number() -> int:
    with _reported("a matrix product"):
        return int(_binding().get_version())


def version() -> str:
    number = version_number()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


@functools.cache
def _handle(gpu: Gpu) -> int:
    return int(_binding().create())


class Product:
    """d = epilogue(alpha * a @ b + beta * c + bias), over `batch` matrices.

    `is_supported` says if it can run. Alpha is 1, and beta is 1 with a `c` and otherwise 0, until
    `set_scalars` changes them.

    Args:
        epilogue: a name from cublasLtEpilogue_t. A bias has an entry for each row of d.
        scale_alignments: those of the float32 factors of a and b, with 0 for one that is absent.
        vector_scales: those factors have an entry for each row of d and for each of its columns.
        rank: which of the heuristic's algorithms to use, the best being 0.
    """

    def __init__(
        self, op: str, gpu: Gpu, a: Matrix, b: Matrix, d: Matrix, batch: int, epilogue: str,
        bias_alignment: int, *, c: Matrix | None = None, scale_alignments: Sequence[int] = (),
        vector_scales: bool = False, allow_tf32: bool = False, fast_accumulation: bool = False,
        rank: int = 0,
    ) -> None:  # fmt: skip
        self._op, self._has_c = op, c is not None
        self._lt = lt = _binding()
        compute, scalar_dtype, scalars = _ARITHMETIC[d.dtype]
        self.uses_tf32 = allow_tf32 and a.dtype in (dtypes.float32, dtypes.complex64)
        if self.uses_tf32:
            compute = _COMPUTE_32F_FAST_TF32
        self._scalars = scalars(1, 0, self._has_c, 0)
        self._alpha = ctypes.addressof(self._scalars)
        self._beta = self._alpha + ctypes.sizeof(scalars) // 2
        self._owned: list[tuple[Any, int]] = []
        weakref.finalize(self, _destroy, self._owned).atexit = False
        with _reported(op), gpu.current():
            self._handle = _handle(gpu)
            self._operation = lt.matmul_desc_create(compute, _DATA_TYPES[scalar_dtype])
            self._owned.append((lt.matmul_desc_destroy, self._operation))
            self._describe("TRANSA", ctypes.c_int32(a.transposed))
            self._describe("TRANSB", ctypes.c_int32(b.transposed))
            self._describe("EPILOGUE", ctypes.c_uint32(lt.Epilogue[epilogue]))
            if fast_accumulation:
                self._describe("FAST_ACCUM", ctypes.c_int8(1))
            if vector_scales:
                self._describe("A_SCALE_MODE", ctypes.c_int32(_OUTER_VECTOR_SCALES))
                self._describe("B_SCALE_MODE", ctypes.c_int32(_OUTER_VECTOR_SCALES))
            self._declare_pointers([bias_alignment, *scale_alignments])
            a_layout, b_layout, d_layout = [self._layout(matrix, batch) for matrix in (a, b, d)]
            c_layout = d_layout if c in (None, d) else self._layout(c or d, batch)
            self._layouts = (a_layout, b_layout, c_layout, d_layout)
            self._choose_algorithm((a, b, c or d, d), rank)

    def _describe(self, name: str, value: Any) -> None:
        lt = self._lt
        _set(lt.matmul_desc_set_attribute, self._operation, lt.MatmulDescAttribute[name], value)

    def _declare_pointers(self, alignments: list[int]) -> None:
        """The heuristic reads only their alignments; `run` sets the real ones."""
        self._pointer = ctypes.c_void_p()
        self._pointer_address = ctypes.addressof(self._pointer)
        self._pointer_attributes = []
        names = ("BIAS_POINTER", "A_SCALE_POINTER", "B_SCALE_POINTER")
        for name, alignment in zip(names, alignments, strict=False):
            if alignment:
                self._describe(name, ctypes.c_void_p(alignment))
                self._pointer_attributes.append(int(self._lt.MatmulDescAttribute[name]))

    def _layout(self, matrix: Matrix, batch: int) -> int:
        lt = self._lt
        layout: int = lt.matrix_layout_create(
            _DATA_TYPES[matrix.dtype], matrix.rows, matrix.columns, matrix.leading
        )
        self._owned.append((lt.matrix_layout_destroy, layout))
        if batch > 1:
            setter, names = lt.matrix_layout_set_attribute, lt.MatrixLayoutAttribute
            _set(setter, layout, names.BATCH_COUNT, ctypes.c_int32(batch))
            _set(setter, layout, names.STRIDED_BATCH_OFFSET, ctypes.c_int64(matrix.batch_stride))
        return layout

    def _choose_algorithm(self, matrices: Sequence[Matrix], rank: int) -> None:
        lt, wanted = self._lt, RANKS if rank else 1
        results, found = (_Result * wanted)(), ctypes.c_int32()
        preference = lt.matmul_preference_create()
        try:
            names = lt.MatmulPreferenceAttribute
            prefer = functools.partial(_set, lt.matmul_preference_set_attribute, preference)
            prefer(names.MAX_WORKSPACE_BYTES, ctypes.c_uint64(_MAX_WORKSPACE))
            prefer(names.REDUCTION_SCHEME_MASK, ctypes.c_uint32(_REDUCE_IN_COMPUTE_TYPE))
            for name, matrix in zip("ABCD", matrices, strict=True):
                prefer(names[f"MIN_ALIGNMENT_{name}_BYTES"], ctypes.c_uint32(matrix.alignment))
            lt.matmul_algo_get_heuristic(
                self._handle, self._operation, *self._layouts, preference,
                wanted, ctypes.addressof(results), ctypes.addressof(found),
            )  # fmt: skip
        except lt.cuBLASLtError as error:
            if error.status not in _REFUSALS:
                raise
        finally:
            lt.matmul_preference_destroy(preference)
        self._result = results[rank]
        self.is_supported = found.value > rank and not self._result.state
        self.workspace_bytes: int = self._result.workspace_bytes if self.is_supported else 0
        self._algorithm = ctypes.addressof(self._result)

    def set_scalars(self, alpha: complex, beta: complex) -> None:
        """For the next `run`, which reads them before it returns."""
        self._scalars[:] = (alpha.real, alpha.imag, beta.real, beta.imag)

    def run(self, stream: int, a: int, b: int, d: int, workspace: int, *more: int) -> None:
        """`more` has those that exist of the bias, the scale of a, the scale of b, and c."""
        lt, (a_layout, b_layout, c_layout, d_layout) = self._lt, self._layouts
        try:
            position = 0
            for attribute in self._pointer_attributes:
                self._pointer.value = more[position]
                lt.matmul_desc_set_attribute(self._operation, attribute, self._pointer_address, 8)
                position += 1  # noqa: SIM113 - enumerate would slow every call
            lt.matmul(
                self._handle, self._operation, self._alpha, a, a_layout, b, b_layout, self._beta,
                more[-1] if self._has_c else d, c_layout, d, d_layout,
                self._algorithm, workspace, self.workspace_bytes, stream,
            )  # fmt: skip
        except lt.cuBLASLtError:
            with _reported(self._op):
                raise


def _set(set_attribute: Any, target: int, attribute: int, value: Any) -> None:
    set_attribute(target, attribute, ctypes.addressof(value), ctypes.sizeof(value))


def _destroy(owned: list[tuple[Any, int]]) -> None:
    for destroy, handle in reversed(owned):
        with contextlib.suppress(Exception):  # A finalizer has nobody to tell.
            destroy(handle)
