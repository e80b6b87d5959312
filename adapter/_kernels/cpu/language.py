"""Run-time values and control flow. Each operation here appends instructions to one function."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from llvmlite import ir

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64, VOID, POINTER = ir.FloatType(), ir.DoubleType(), ir.VoidType(), ir.PointerType()
Type = Any
Fields = TypeVar("Fields")

# The compiler runs one kernel at a time, under its lock.
_builders: list[Any] = []


def builder() -> Any:
    return _builders[-1]


def vector(element: Type, lanes: int) -> Type:
    return ir.VectorType(element, lanes) if lanes else element


class Reg:
    """A scalar, vector or pointer at run time. Numbers and scalars widen to match a vector.

    A pointer plus an integer moves by bytes. `//` and `%` are for values that are not negative.
    """

    __slots__ = ("ir", "unsigned")

    def __init__(self, value: Any, unsigned: bool = False) -> None:
        self.ir = value
        self.unsigned = unsigned

    @property
    def lanes(self) -> int:
        """0 for a scalar."""
        return int(self.ir.type.count) if isinstance(self.ir.type, ir.VectorType) else 0

    @property
    def element(self) -> Type:
        return self.ir.type.element if self.lanes else self.ir.type

    @property
    def is_float(self) -> bool:
        return self.element in (F32, F64)

    def bits_as(self, element: Type) -> Reg:
        return Reg(builder().bitcast(self.ir, vector(element, self.lanes)))

    def regrouped(self, element: Type) -> Reg:
        """The bits of an integer or a vector of them, as a vector of integers of another width."""
        lanes = max(self.lanes, 1) * self.element.width // element.width
        return Reg(builder().bitcast(self.ir, vector(element, lanes)))

    def cast(self, instruction: str, element: Type) -> Reg:
        if element == self.element:
            return Reg(self.ir)
        return Reg(getattr(builder(), instruction)(self.ir, vector(element, self.lanes)))

    def splat(self, lanes: int) -> Reg:
        if self.lanes or not lanes:
            return self
        single = builder().insert_element(constant(0, self.element, lanes).ir, self.ir, I32(0))
        return Reg(shuffle(Reg(single), Reg(single), [0] * lanes).ir, self.unsigned)

    def lane(self, index: int) -> Reg:
        return Reg(builder().extract_element(self.ir, I32(index)), self.unsigned)

    def _binary(self, other: Operand, on_floats: str, on_integers: str) -> Reg:
        left, right = match(self, other)
        emit = getattr(builder(), on_floats if left.is_float else on_integers)
        return Reg(emit(left.ir, right.ir), left.unsigned)

    def _compare(self, relation: str, other: Operand) -> Reg:
        left, right = match(self, other)
        kind = (
            "fcmp_ordered" if left.is_float else "icmp_unsigned" if left.unsigned else "icmp_signed"
        )
        return Reg(getattr(builder(), kind)(relation, left.ir, right.ir))

    def __add__(self, other: Operand) -> Reg:
        if isinstance(self.ir.type, ir.PointerType):
            return Reg(builder().gep(self.ir, [integer(other).ir], source_etype=I8))
        return self._binary(other, "fadd", "add")

    def __sub__(self, other: Operand) -> Reg:
        return self._binary(other, "fsub", "sub")

    def __mul__(self, other: Operand) -> Reg:
        return self._binary(other, "fmul", "mul")

    def __truediv__(self, other: Operand) -> Reg:
        return self._binary(other, "fdiv", "")

    def __floordiv__(self, other: Operand) -> Reg:
        return self._binary(other, "", "udiv")

    def __mod__(self, other: Operand) -> Reg:
        return self._binary(other, "", "urem")

    def __and__(self, other: Operand) -> Reg:
        return self._binary(other, "", "and_")

    def __or__(self, other: Operand) -> Reg:
        return self._binary(other, "", "or_")

    def __xor__(self, other: Operand) -> Reg:
        return self._binary(other, "", "xor")

    def __abs__(self) -> Reg:
        if self.is_float:
            return intrinsic("fabs", self)
        return self if self.unsigned else select(self < 0, -self, self)

    def __lshift__(self, other: Operand) -> Reg:
        return self._binary(other, "", "shl")

    def __rshift__(self, other: Operand) -> Reg:
        """Shifts zeros in."""
        return self._binary(other, "", "lshr")

    def __rsub__(self, other: float) -> Reg:
        return match(other, self)[0] - self

    def __rtruediv__(self, other: float) -> Reg:
        return match(other, self)[0] / self

    def __neg__(self) -> Reg:
        return Reg(builder().fneg(self.ir)) if self.is_float else 0 - self

    def __invert__(self) -> Reg:
        return self._binary(-1, "", "xor")

    def __lt__(self, other: Operand) -> Reg:
        return self._compare("<", other)

    def __le__(self, other: Operand) -> Reg:
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> Reg:
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> Reg:
        return self._compare(">=", other)

    def equals(self, other: Operand) -> Reg:
        return self._compare("==", other)

    def is_nan(self) -> Reg:
        return ~self.equals(self)

    def __bool__(self) -> bool:
        raise TypeError("a run-time value has no truth at compile time; use when() or select()")

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Reg | float


def constant(value: float, element: Type, lanes: int = 0) -> Reg:
    number = float(value) if element in (F32, F64) else int(value)
    return Reg(ir.Constant(vector(element, lanes), [number] * lanes if lanes else number))


def integer(value: Operand) -> Reg:
    return value if isinstance(value, Reg) else constant(value, I64)


def constants(values: Iterable[int], element: Type) -> Reg:
    numbers = list(values)
    return Reg(ir.Constant(vector(element, len(numbers)), numbers))


def lane_numbers(lanes: int, element: Type = I32) -> Reg:
    return constants(range(lanes), element)


def match(*operands: Operand, lanes: int = 0) -> list[Reg]:
    """The operands with one type and one number of lanes."""
    regs = [operand for operand in operands if isinstance(operand, Reg)] or [integer(0)]
    lanes = max(lanes, *(reg.lanes for reg in regs))
    element, unsigned = regs[0].element, any(reg.unsigned for reg in regs)
    return [
        Reg((x.splat(lanes) if isinstance(x, Reg) else constant(x, element, lanes)).ir, unsigned)
        for x in operands
    ]


def select(condition: Reg, if_true: Operand, if_false: Operand) -> Reg:
    first, second = match(if_true, if_false, lanes=condition.lanes)
    return Reg(builder().select(condition.ir, first.ir, second.ir), first.unsigned)


def select_fields(condition: Reg, if_true: Fields, if_false: Fields) -> Fields:
    """`select` throughout two named tuples or lists, which agree in all that is not a Reg."""
    if isinstance(if_true, Reg) and isinstance(if_false, Reg):
        return select(condition, if_true, if_false)  # type: ignore[return-value]
    if not (isinstance(if_true, tuple | list) and isinstance(if_false, tuple | list)):
        assert if_true == if_false
        return if_true
    fields = [select_fields(condition, *pair) for pair in zip(if_true, if_false, strict=True)]
    return getattr(if_true, "_make", list)(fields)  # type: ignore[return-value]


# One instruction each on x86. Where either operand is NaN, they give `second`.
def smaller(first: Operand, second: Operand) -> Reg:
    first, second = match(first, second)
    return select(first < second, first, second)


def larger(first: Operand, second: Operand) -> Reg:
    first, second = match(first, second)
    return select(first > second, first, second)


def shuffle(first: Reg, second: Reg, picks: Sequence[int]) -> Reg:
    """Lane i is lane `picks[i]` of the two vectors joined."""
    mask = ir.Constant(vector(I32, len(picks)), list(picks))
    return Reg(builder().shuffle_vector(first.ir, second.ir, mask), first.unsigned)


def pick(vectors: Sequence[Reg], picks: Sequence[int]) -> Reg:
    """As `shuffle`, of any power of two of vectors."""
    while len(vectors) > 2:
        both = range(2 * vectors[0].lanes)
        vectors = [shuffle(vectors[i], vectors[i + 1], both) for i in range(0, len(vectors), 2)]
    return shuffle(vectors[0], vectors[-1], picks)


def gather_lanes(scalars: Sequence[Reg]) -> Reg:
    result = constant(0, scalars[0].element, len(scalars)).ir
    for lane, scalar in enumerate(scalars):
        result = builder().insert_element(result, scalar.ir, I32(lane))
    return Reg(result)


def call(callee: str | Reg, result: Type, *arguments: Reg) -> Reg:
    """Call a C function or an LLVM intrinsic by name, or a function at an address."""
    signature = ir.FunctionType(result, [argument.ir.type for argument in arguments])
    if isinstance(callee, Reg):
        target = builder().inttoptr(callee.ir, ir.PointerType(signature))
    else:
        module = builder().module
        target = module.globals.get(callee) or ir.Function(module, signature, callee)
    return Reg(builder().call(target, [argument.ir for argument in arguments]))


def type_suffix(type_: Type) -> str:
    is_vector = isinstance(type_, ir.VectorType)
    return (
        f"v{type_.count}{type_.element.intrinsic_name}" if is_vector else str(type_.intrinsic_name)
    )


def intrinsic(name: str, *operands: Operand) -> Reg:
    """An LLVM intrinsic whose operands and result have one type."""
    regs = match(*operands)
    return call(f"llvm.{name}.{type_suffix(regs[0].ir.type)}", regs[0].ir.type, *regs)


def fma(a: Operand, b: Operand, c: Operand) -> Reg:
    """a * b + c, in one instruction where there is one."""
    return intrinsic("fmuladd", a, b, c)


def load(pointer: Reg, element: Type, lanes: int = 0) -> Reg:
    return Reg(builder().load(pointer.ir, typ=vector(element, lanes), align=1))


def store(pointer: Reg, value: Reg, *, bypass_cache: bool = False) -> None:
    """With `bypass_cache`, the pointer must be aligned to the value's size, or to 64 bytes."""
    if not bypass_cache:
        builder().store(value.ir, pointer.ir, align=1)
        return
    bits = value.element.width if not value.is_float else 32 if value.element == F32 else 64
    instruction = builder().store(value.ir, pointer.ir, align=min(value.lanes * bits // 8, 64))
    instruction.set_metadata("nontemporal", builder().module.add_metadata([I32(1)]))


def load_where(mask: Reg, pointer: Reg, element: Type) -> Reg:
    """The other lanes are not read, and are zero."""
    zeros = constant(0, element, mask.lanes)
    name = f"llvm.masked.load.{type_suffix(zeros.ir.type)}.p0"
    return call(name, zeros.ir.type, pointer, constant(1, I32), mask, zeros)


def store_where(mask: Reg, pointer: Reg, value: Reg) -> None:
    name = f"llvm.masked.store.{type_suffix(value.ir.type)}.p0"
    call(name, VOID, value, pointer, constant(1, I32), mask)


def prefetch(pointer: Reg) -> None:
    call("llvm.prefetch.p0", VOID, pointer, *(constant(flag, I32) for flag in (0, 3, 1)))


def as_pointer(address: Reg) -> Reg:
    return address.cast("inttoptr", POINTER)


def stack_bytes(count: int) -> Reg:
    """A 64-byte aligned buffer that lasts for the call."""
    slot = _allocate(ir.ArrayType(I8, count))
    slot.align = 64
    return Reg(slot)


def constant_table(name: str, values: Sequence[float]) -> Reg:
    """The address of these float32, which a kernel holds once however often it asks by `name`."""
    module, type_ = builder().module, ir.ArrayType(F32, len(values))
    if name not in module.globals:
        table = ir.GlobalVariable(module, type_, name)
        table.initializer, table.global_constant = ir.Constant(type_, list(values)), True
        table.linkage, table.type = "private", POINTER
    return Reg(module.globals[name])


def _allocate(type_: Type) -> Any:
    entry = ir.IRBuilder(builder().function.entry_basic_block)
    entry.position_at_start(entry.block)
    slot = entry.alloca(type_)
    slot.type = POINTER
    return slot


class Variable:
    """A value that changes across a loop or a branch: read and assign `.value`."""

    def __init__(self, initial: Operand) -> None:
        self._like = integer(initial)
        self._slot = _allocate(self._like.ir.type)
        self.value = self._like

    @property
    def value(self) -> Reg:
        return Reg(builder().load(self._slot, typ=self._like.ir.type), self._like.unsigned)

    @value.setter
    def value(self, new: Operand) -> None:
        builder().store(match(new, self._like)[0].ir, self._slot)


@contextlib.contextmanager
def function(module: Any, name: str, result: Type, *parameters: Type) -> Iterator[list[Reg]]:
    """Define a function. The body gets its parameters and ends with `leave`."""
    defined = ir.Function(module, ir.FunctionType(result, parameters), name)
    defined.attributes.add("nounwind")
    entry, body = defined.append_basic_block(), defined.append_basic_block()
    ir.IRBuilder(entry).branch(body)
    _builders.append(ir.IRBuilder(body))
    try:
        yield [Reg(parameter) for parameter in defined.args]
        builder().unreachable()
    finally:
        _builders.pop()


def subroutine(name: str, body: Callable[..., None], *arguments: Operand) -> None:
    """Call `body`, whose code is emitted once a kernel however many places call it by `name`."""
    regs, module = [integer(argument) for argument in arguments], builder().module
    if name not in module.globals:
        with function(module, name, I64, *(reg.ir.type for reg in regs)) as parameters:
            builder().function.linkage = "internal"
            builder().function.attributes.add("noinline")
            body(*parameters)
            leave(0)
    call(name, I64, *regs)


def leave(result: Operand) -> None:
    """Return from the function."""
    builder().ret(integer(result).ir)
    builder().position_at_end(builder().append_basic_block())


@contextlib.contextmanager
def when(condition: Reg, *, rarely: bool = False) -> Iterator[None]:
    body, after = builder().append_basic_block(), builder().append_basic_block()
    branch = builder().cbranch(condition.ir, body, after)
    if rarely:
        branch.set_weights([1, 2000])
    builder().position_at_end(body)
    yield
    builder().branch(after)
    builder().position_at_end(after)


def either(condition: Reg) -> Iterator[bool]:
    """`for holds in either(...)` emits its body for both outcomes, and one of them runs."""
    if_true, if_false, after = (builder().append_basic_block() for _ in range(3))
    builder().cbranch(condition.ir, if_true, if_false)
    for holds, block in ((True, if_true), (False, if_false)):
        builder().position_at_end(block)
        yield holds
        builder().branch(after)
    builder().position_at_end(after)


@contextlib.contextmanager
def while_(condition: Callable[[], Reg]) -> Iterator[None]:
    head, body, after = (builder().append_basic_block() for _ in range(3))
    builder().branch(head)
    builder().position_at_end(head)
    builder().cbranch(condition().ir, body, after)
    builder().position_at_end(body)
    yield
    builder().branch(head)
    builder().position_at_end(after)


def loop(start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Reg]:
    """`for index in loop(...)` emits its body once, to run over that range. `step` is positive."""
    index = Variable(start)
    with while_(lambda: index.value < stop):
        current = index.value
        yield current
        index.value = current + step


def any_lane(condition: Reg) -> Reg:
    return ~Reg(builder().bitcast(condition.ir, ir.IntType(condition.lanes))).equals(0)


def select_rarely(condition: Reg, if_true: Callable[[], Reg], if_false: Reg) -> Reg:
    """As `select`, but `if_true` runs only when some lane needs it."""
    result = Variable(if_false)
    with when(any_lane(condition), rarely=True):
        result.value = select(condition, if_true(), if_false)
    return result.value


def call_per_lane(symbol: str, *arguments: Reg) -> Reg:
    """Call a C function of floats on each lane of vectors."""
    element, lanes = arguments[0].element, arguments[0].lanes
    size = 4 if element == F32 else 8
    slots = [stack_bytes(size * lanes) for _ in arguments]
    for slot, argument in zip(slots, arguments, strict=True):
        store(slot, argument)
    for offset in loop(0, size * lanes, size):
        scalars = [load(slot + offset, element) for slot in slots]
        store(slots[0] + offset, call(symbol, element, *scalars))
    return load(slots[0], element, lanes)


def polynomial(coefficients: Sequence[float], x: Reg) -> Reg:
    """The coefficients come lowest power first."""
    result = constant(coefficients[-1], x.element, x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def copysign(magnitude: Operand, sign: Reg) -> Reg:
    return intrinsic("copysign", magnitude, sign)


def sqrt(x: Reg) -> Reg:
    return intrinsic("sqrt", x)
