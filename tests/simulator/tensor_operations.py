"""Drives the stand-in cuTENSOR through nvmath's bindings, for the simulator's own tests."""

import contextlib
import ctypes

import ml_dtypes
import numpy as np
import pytest
from nvmath.bindings import cutensor as ct

from tests import simulator
from tests.simulator import arrays

TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5}
TYPES |= {np.dtype(ml_dtypes.bfloat16).name: 14, "int32": 10}
WORKSPACE_BYTES = 1 << 16
Describe = ct.OperationDescriptorAttribute
Prefer = ct.PlanPreferenceAttribute

# The call that executes each kind, and its arguments: "s" is a scalar and "t" a tensor.
EXECUTE = {
    "contraction": (ct.contract, "sttstt"),
    "contraction_trinary": (ct.contract_trinary, "stttstt"),
    "block_sparse_contraction": (ct.block_sparse_contract, "sttstt"),
    "reduction": (ct.reduce, "ststt"),
    "permutation": (ct.permute, "stt"),
    "elementwise_binary": (ct.elementwise_binary_execute, "ststt"),
    "elementwise_trinary": (ct.elementwise_trinary_execute, "stststt"),
}


@contextlib.contextmanager
def refused(reason, status=None):
    with pytest.raises(ct.cuTENSORError) as caught:
        yield
    assert reason in simulator.last_refusal()
    assert status in (None, ct.Status(caught.value.status).name)


def buffer(value):
    return ctypes.addressof(value), ctypes.sizeof(value)


def random(shape, dtype="float32", seed=0):
    real, imaginary = np.random.default_rng([seed, *shape]).normal(size=(2, *shape))
    return np.asarray(real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


def widened(x):
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


class Library:
    """A handle, which destroys all that is made with it."""

    def __init__(self, cleanup):
        self.cleanup = cleanup
        self.handle = ct.create()
        cleanup.callback(ct.destroy, self.handle)
        self.stream = arrays.Stream()

    def create(self, kind, *arguments):
        made = getattr(ct, f"create_{kind}")(self.handle, *arguments)
        noun = "operation_descriptor" if kind in EXECUTE else kind
        self.cleanup.callback(getattr(ct, f"destroy_{noun}"), made)
        return made

    def tensor(self, x):
        strides = [stride // x.itemsize for stride in x.strides]
        return self.create("tensor_descriptor", x.ndim, x.shape, strides, TYPES[x.dtype.name], 256)

    def operation(self, kind, modes, values, **options):
        """`values` are the inputs and then the output, which also stands for the addend."""
        descriptors = [self.tensor(x) for x in values]
        operation = Operation(self, kind, modes, descriptors, **options)
        operation.arrays = [arrays.array(x, self.stream) for x in values]
        operation.pointers = [array.pointer for array in operation.arrays]
        return operation


class Operation:
    """Tests spoil a part of it, then plan and run it. `modes` is, for example, "ij jk ik"."""

    def __init__(self, library, kind, modes, descriptors, unary=(), binary=(), compute="32F"):
        self.library, self.kind, self.stream = library, kind, library.stream
        labels = [[ord(letter) for letter in word] for word in modes.split(" ")]
        operands = self._with_addend(list(zip(descriptors, labels, strict=True)))
        names = [*unary, *["IDENTITY"] * len(operands)]
        arguments = []
        for operand, name in zip(operands[:-1], names, strict=False):
            arguments += [*operand, ct.Operator[f"OP_{name}"]]
        arguments += [*operands[-1], *(ct.Operator[f"OP_{name}"] for name in binary)]
        self.handle = library.create(
            kind, *arguments, getattr(ct.ComputeDesc, f"COMPUTE_{compute}")()
        )
        self.preference = library.create("plan_preference", ct.Algo.DEFAULT, ct.JitMode.NONE)
        self.scratch = arrays.empty((WORKSPACE_BYTES,), np.uint8, self.stream)
        self.workspace = [self.scratch.pointer, WORKSPACE_BYTES]
        self.planned = None

    def _with_addend(self, operands):
        is_whole = len(operands) == EXECUTE[self.kind][1].count("t")
        return operands if is_whole else [*operands, operands[-1]]

    def get(self, attribute, value):
        handles = self.library.handle, self.handle
        ct.operation_descriptor_get_attribute(*handles, attribute, *buffer(value))
        return value.value

    def set(self, attribute, value):
        handles = self.library.handle, self.handle
        ct.operation_descriptor_set_attribute(*handles, attribute, *buffer(value))

    def prefer(self, **attributes):
        for name, number in attributes.items():
            handles, value = (self.library.handle, self.preference), ctypes.c_int32(number)
            ct.plan_preference_set_attribute(*handles, Prefer[name], *buffer(value))

    def estimate(self, amount):
        handles = self.library.handle, self.handle, self.preference
        return ct.estimate_workspace_size(*handles, ct.WorksizePreference[f"WORKSPACE_{amount}"])

    def plan(self, limit=WORKSPACE_BYTES):
        """Returns the workspace that the plan requires."""
        self.planned = self.library.create("plan", self.handle, self.preference, limit)
        required, attribute = ctypes.c_uint64(), ct.PlanAttribute.REQUIRED_WORKSPACE
        ct.plan_get_attribute(self.library.handle, self.planned, attribute, *buffer(required))
        return required.value

    def launch(self, *scalars):
        if self.planned is None:
            self.plan()
        code = self.get(Describe.SCALAR_TYPE, ctypes.c_int32())
        values = np.array(scalars, next(name for name in TYPES if TYPES[name] == code))
        supply = {
            "s": (values.ctypes.data + i * values.itemsize for i in range(len(values))),
            "t": iter(self._with_addend(self.pointers)),
        }
        execute, signature = EXECUTE[self.kind]
        arguments = [next(supply[letter]) for letter in signature]
        if self.kind.endswith(("contraction", "contraction_trinary", "reduction")):
            arguments += self.workspace
        execute(self.library.handle, self.planned, *arguments, int(self.stream.handle))
        values[:] = np.nan  # They must have been read by now.

    def run(self, *scalars):
        self.launch(*scalars)
        return self.arrays[-1].get()
