"""Wraps a kernel in the C function that the thread pool calls, and unpacks its arguments."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from ..._core.arguments import Access, ArrayForm, Constant, ExtentsForm, Form, GroupForm
from .arrays import Array, Row, Task
from .language import F64, I64, POINTER, Reg, Type, builder, function, leave, load

Kernel = Callable[..., None]


def define_kernel(module: Any, name: str, kernel: Kernel, forms: Sequence[Form]) -> None:
    """Define `int64 name(words, start, stop, worker)`. It returns 0 unless the kernel leaves."""
    with function(module, name, I64, POINTER, I64, I64, I64) as (words, start, stop, worker):
        offsets = itertools.count(0, 8)
        streaming = []

        def word(type_: Type = I64) -> Reg:
            return load(words + next(offsets), type_)

        def unpack(form: Form) -> Any:
            if isinstance(form, ArrayForm):
                pointer, strides = word(POINTER), [word() for _ in range(form.rank)]
                streaming.append(form.access is Access.ALIGNED)
                return Array(Row(pointer, form.dtype, form.access, word()), strides)
            if isinstance(form, ExtentsForm):
                return [word() for _ in range(form.rank)]
            if isinstance(form, GroupForm):
                return [unpack(member) for member in form.members]
            if isinstance(form, Constant):
                return form.value
            return form and word(F64 if form == "float" else I64)

        kernel(Task(start, stop, worker), *map(unpack, forms))
        if any(streaming):
            builder().fence("seq_cst")  # Stores that bypass the cache are weakly ordered.
        leave(0)
