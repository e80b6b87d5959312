"""Ways to change a call's arguments. Gentle ones mostly leave it valid, and harsh ones do not."""

import contextlib
import math
import re
from dataclasses import replace

import numpy as np

import adapter as ad
from adapter._core.dtype import BY_NAME, Kind
from adapter._core.schemes import named_format
from tests.fuzz.operands import SELF_OVERLAPPING, VIEWS, Array, Quantized, found_in, mapped
from tests.fuzz.seeds import SIZES, function_of, parameters_of

INTS = (0, 1, -1, 2, -2, 3, 5, -7, 64, 65, 1025, 2**31 - 1, 2**31, -(2**31) - 1, 2**32, 2**32 + 1)
INTS += (2**40, 2**61, 2**62, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 2**64, 10**400, -(10**400))
FLOATS = (0.0, -0.0, 0.5, -1.0, 2.5, 1e-30, 1e-320, 1e10, 3e38, 1e300, -1e300)
SPECIALS = (math.nan, math.inf, -math.inf)
# Where threads share the work, and rows no longer fit a buffer.
LARGE_SIZES = (511, 1024, 1025, 4099, 16385, 70001)
HUGE_SIZES = (2**16, 2**31 - 1, 2**31, 2**32 + 1, 2**40)


class Cyclic(list):
    """A list that holds itself."""

    def __init__(self):
        self.append(self)


STRANGERS = (
    None,
    "",
    "x",
    b"x",
    True,
    1.5,
    1j,
    3,
    (),
    [],
    [[]],
    [None],
    ["x"],
    [1.5],
    {},
    {1},
    ...,
)
STRANGERS += (
    slice(None),
    range(2),
    object(),
    int,
    ad.float32,
    np.int64(1),
    np.float16(1),
    Cyclic(),
)
STRANGERS += (np.array(["x"]), np.ones(2, np.float32), [1] * 70, [[1, 2], [3]], [2**64], math.nan)
STRANGERS += (ad.DType("mine", Kind.FLOAT, 8, 2), ad.DType("float64", Kind.FLOAT, 8, 2))
STRANGERS += (Array((2,)), Array((), ad.int64, (1,)), Quantized(named_format("int8", (2, 2))))


def _reshaped(x, shape):
    if isinstance(x, Array):
        return replace(x, shape=shape, values=x.values if _keeps_values(x) else ())
    format = x.format
    with contextlib.suppress(ValueError):
        if not format.is_affine:
            return replace(x, format=named_format(format.scheme, shape, None))
        if len(shape) == len(format.shape):
            return replace(x, format=format._replace(shape=shape))
    return x


def _keeps_values(x):
    """Indices and probabilities must stay in their range."""
    return x.dtype._kind < Kind.FLOAT or (len(set(x.values)) > 1 and min(map(_real, x.values)) > 0)


def _real(number):
    return number.real


def _one_tensor(arguments, draw, change, kinds=Array | Quantized):
    if not (tensors := found_in(arguments, kinds)):
        return arguments
    chosen = draw.choice(tensors)
    return mapped(lambda x: change(x) if x is chosen else x, arguments)


def resize(name, arguments, draw, sizes=SIZES):
    """Give one size another value: wherever it stands, or on one axis counted from the end."""
    shapes = [x.shape for x in found_in(arguments) if x.shape]
    if not shapes:
        return arguments
    shape, new = draw.choice(shapes), draw.choice(sizes)
    axis = -1 - draw.randrange(len(shape))
    old, everywhere = shape[axis], draw.random() < 0.5

    def changed(x):
        places = enumerate(x.shape, -len(x.shape))
        return _reshaped(
            x, tuple(new if n == old and (everywhere or i == axis) else n for i, n in places)
        )

    if old > 1 and draw.random() < 0.5:
        arguments = mapped(lambda n: new if n == old else n, arguments, int)
    return mapped(changed, arguments)


def add_batch(name, arguments, draw):
    rank, size = max([len(x.shape) for x in found_in(arguments)], default=0), draw.choice(SIZES[:9])
    return mapped(
        lambda x: _reshaped(x, (size, *x.shape)) if len(x.shape) == rank else x, arguments
    )


def make_empty(name, arguments, draw):
    return resize(name, arguments, draw, (0,))


def make_view(name, arguments, draw):
    return _one_tensor(arguments, draw, lambda x: replace(x, layout=draw.choice(VIEWS)))


def make_views(name, arguments, draw):
    layout = draw.choice(VIEWS)
    return mapped(lambda x: replace(x, layout=layout), arguments)


def enlarge(name, arguments, draw):
    return resize(name, arguments, draw, LARGE_SIZES)


def pass_twice(name, arguments, draw):
    """Put one tensor in the place of another of its shape too."""
    tensors = found_in(arguments, Array)
    pairs = [(a, b) for a in tensors for b in tensors if a is not b and a.shape == b.shape]
    kept, dropped = draw.choice(pairs) if pairs else (None, None)
    return mapped(lambda x: kept if x is dropped else x, arguments)


def drop_optional(name, arguments, draw):
    parameters = parameters_of(name)
    optional = [key for key in arguments if parameters[key].default is None]
    dropped = draw.choice(optional) if optional else None
    return {key: value for key, value in arguments.items() if key != dropped}


def vary_option(name, arguments, draw):
    parameter = _some_option(name, draw)
    if parameter is None:
        return arguments
    kinds, words = (
        str(parameter.annotation),
        re.findall(r'"(\w+)"', function_of(name).__doc__ or ""),
    )
    if parameter.name == "activation":
        words = ["relu", "silu", "swiglu"]
    if "bool" in kinds:
        return arguments | {parameter.name: draw.random() < 0.7}
    if "str" in kinds and words:
        return arguments | {parameter.name: draw.choice(words)}
    if "int" in kinds or "float" in kinds:
        return with_value(arguments, parameter, draw, draw.choice((-2, -1, 0, 1, 2, 3, 4, 9)))
    return arguments


def change_precision(name, arguments, draw):
    dtype = draw.choice([ad.bfloat16, ad.float16, ad.float64])
    return mapped(
        lambda x: replace(x, dtype=dtype) if x.dtype is ad.float32 else x, arguments, Array
    )


def replaceable_of(name):
    """Not the Tensor whose member it is."""
    return [
        parameter
        for parameter in parameters_of(name).values()
        if parameter.name != "self"
        and parameter.annotation != "Tensor"
        and parameter.kind is not parameter.VAR_KEYWORD
    ]


def options_of(name):
    tensors = ("TensorLike", "TensorLike | None", "QTensor", "QTensor | None")
    return [each for each in replaceable_of(name) if each.annotation not in tensors]


def _some_option(name, draw):
    return draw.choice(options_of(name) or [None])


def with_value(arguments, parameter, draw, value):
    """In place of the argument, or of one member of it."""

    def put(old):
        if type(old) in (list, tuple) and old and draw.random() < 0.85:
            place = draw.randrange(len(old))
            return type(old)([*old[:place], put(old[place]), *old[place + 1 :]])
        if isinstance(old, slice):
            bounds = [old.start, old.stop, old.step]
            bounds[draw.randrange(3)] = value
            return slice(*bounds)
        return value

    new = put(arguments.get(parameter.name, parameter.default))
    is_spread = parameter.kind is parameter.VAR_POSITIONAL and type(new) is not tuple
    return arguments | {parameter.name: (new,) if is_spread else new}


def wild_number(name, arguments, draw):
    if (parameter := _some_option(name, draw)) is None:
        return arguments
    is_real = re.search("float|complex", str(parameter.annotation)) and draw.random() < 0.7
    number = draw.choice(FLOATS + SPECIALS if is_real else INTS)
    return with_value(arguments, parameter, draw, number)


def wild_values(name, arguments, draw):
    def spoiled(x):
        values = list(x.values or (1, 0.5, -1, 2, 0))
        wild = INTS[:-2] if x.dtype._kind < Kind.FLOAT else FLOATS + SPECIALS
        values[draw.randrange(min(len(values), math.prod(x.shape)) or 1)] = draw.choice(wild)
        return replace(x, values=tuple(values))

    whole = [x for x in found_in(arguments, Array) if x.dtype._kind is Kind.INTEGER]
    if not whole or draw.random() < 0.2:
        return _one_tensor(arguments, draw, spoiled, Array)
    chosen = draw.choice(whole)
    return mapped(lambda x: spoiled(x) if x is chosen else x, arguments)


def wrong_shape(name, arguments, draw):
    def changed(x):
        shape, axis = list(x.shape), draw.randrange(len(x.shape) or 1)
        size = shape[axis] if shape else 1
        others = ([], [size + 1], [abs(size - 1)], [0], [1], [2 * size], [1, size], [size, 2])
        shape[axis : axis + 1] = draw.choice(others)
        return _reshaped(
            x, draw.choice([tuple(shape)] * 12 + [(), (1,) * (64 - len(shape)) + x.shape])
        )

    return _one_tensor(arguments, draw, changed)


def wrong_dtype(name, arguments, draw):
    dtype = draw.choice(list(BY_NAME.values()))
    options = [key for key, p in parameters_of(name).items() if "DType" in str(p.annotation)]
    if options and draw.random() < 0.5:
        return arguments | {draw.choice(options): dtype}
    return _one_tensor(arguments, draw, lambda x: replace(x, dtype=dtype), Array)


def wrong_type(name, arguments, draw):
    if (parameter := draw.choice(replaceable_of(name) or [None])) is None:
        return arguments
    return with_value(arguments, parameter, draw, draw.choice(STRANGERS))


def add_tensor(name, arguments, draw):
    """Give an optional tensor, or `out`, some axes of another."""
    keys = [key for key, p in parameters_of(name).items() if "Tensor" in str(p.annotation)]
    missing = [key for key in keys if key not in arguments and key not in ("more", "operands")]
    if not missing or not (tensors := found_in(arguments, Array)):
        return arguments
    like = draw.choice(tensors)
    shape = like.shape[draw.randint(0, len(like.shape)) * (draw.random() < 0.6) :]
    return arguments | {draw.choice(missing): _reshaped(like, shape)}


def overlap_itself(name, arguments, draw):
    change = draw.choice(
        [{"layout": layout} for layout in SELF_OVERLAPPING] + [{"writable": False}]
    )
    return _one_tensor(arguments, draw, lambda x: replace(x, **change), Array)


def huge_and_empty(name, arguments, draw):
    return resize(name, make_empty(name, add_batch(name, arguments, draw), draw), draw, HUGE_SIZES)


def huge_and_fake(name, arguments, draw):
    return mapped(
        lambda x: replace(x, layout="fake"), resize(name, arguments, draw, HUGE_SIZES), Array
    )


GENTLE = {resize: 5, add_batch: 2, make_view: 3, vary_option: 3, drop_optional: 2, make_empty: 1}
GENTLE |= {make_views: 1, enlarge: 1, pass_twice: 0.5, change_precision: 0.6}
HARSH = {wild_number: 8, wild_values: 4, wrong_shape: 5, wrong_type: 4, add_tensor: 2}
HARSH |= {overlap_itself: 1, huge_and_empty: 1, huge_and_fake: 1, wrong_dtype: 0.7}


def mutated(name, arguments, draw, mutations, count):
    for mutation in draw.choices(list(mutations), list(mutations.values()), k=count):
        arguments = mutation(name, arguments, draw)
    return arguments
