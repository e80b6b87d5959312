"""Each wild value in each parameter in turn, where `calls` leaves that to chance."""

import functools
import random
import re

from tests.fuzz import calls, mutations, seeds

# An in-place form has the declaration of its plain one.
NAMES = [name for name in seeds.NAMES if name[:-1] not in seeds.NAMES or name[-1] != "_"]
prepare, check = calls.prepare, calls.check


@functools.cache
def changes_of(name):
    options, changes = mutations.options_of(name), []
    for parameter in mutations.replaceable_of(name):
        values = mutations.STRANGERS
        if parameter in options:
            values += mutations.INTS
            if re.search("float|complex", str(parameter.annotation)):
                values += mutations.FLOATS + mutations.SPECIALS
        elif parameter.name in ("x", "other", "out"):
            values = values[::8]  # One function reads these for all ops.
        changes += [(parameter, value) for value in values]
    return changes


def draw_case(name, number):
    parameter, value = changes_of(name)[number]
    draw = random.Random(f"{name} {number}")
    arguments = seeds.seed(name, random.Random(f"{name} {number % 2}"), seeds.SIZES[:10])
    return mutations.with_value(arguments, parameter, draw, value)


def count(name):
    return len(changes_of(name))
