"""Each tensor of a call in turn with another kind of dtype than the rest."""

import functools
import random
from dataclasses import replace

import adapter as ad
from tests.fuzz import calls, seeds, sweep
from tests.fuzz.operands import Array, found_in, mapped

DTYPES = (ad.bool, ad.int32, ad.float64, ad.complex64, ad.float8_e4m3fn, ad.int4)
NAMES, prepare, check = sweep.NAMES, calls.prepare, calls.check


@functools.cache
def _seed(name):
    return seeds.seed(name, random.Random(name), seeds.SIZES[:10])


def count(name):
    tensors = found_in(_seed(name), Array)
    return len(tensors) * len(DTYPES) * (len(tensors) > 1)


def draw_case(name, number):
    place, dtype = divmod(number, len(DTYPES))
    chosen = found_in(_seed(name), Array)[place]
    return mapped(lambda x: replace(x, dtype=DTYPES[dtype]) if x is chosen else x, _seed(name))
