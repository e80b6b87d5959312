"""What users may rely on: its names, its documentation and the cost of importing it."""

import doctest
import inspect
import pkgutil

import numpy as np
import pytest

import adapter as ad
import interop
from tests import pinned_api
from tests.support import run_python

FUNCTIONS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (ad, ad.ops)
    for name in module.__all__
    if inspect.isfunction(getattr(module, name))
}


@pytest.mark.parametrize("module", [ad, ad.ops])
def test_only_listed_names_are_public(module):
    assert sorted(name for name in dir(module) if name[0] != "_") == sorted(module.__all__)


def test_every_other_module_is_private():
    found = {
        f"{package.__name__}.{module.name}"
        for package in (ad, interop)
        for module in pkgutil.iter_modules(package.__path__)
        if module.name[0] != "_"
    }
    assert found == {*pinned_api.MODULES, "interop.ops"} - {"adapter", "interop"}


def test_no_pinned_name_is_gone_and_no_signature_has_changed():
    assert pinned_api.breaks(pinned_api.pinned(), pinned_api.current()) == []


@pytest.mark.parametrize(
    ("signature", "is_kept"),
    [
        ("(x, dim=0, keep=False, *, out=None, more=1)", True),
        ("(x=None, dim=0, out=None)", True),
        ("(x, dim=1, *, out=None)", False),
        ("(x, axis=0, *, out=None)", False),
        ("(x, keep=False, dim=0, *, out=None)", False),
        ("(x, *, dim=0, out=None)", False),
        ("(x, /, dim=0, *, out=None)", False),
        ("(x, dim, *, out=None)", False),
        ("(x, dim=0)", False),
        ("(x, dim=0, *, out=None, more)", False),
        ("", False),
    ],
)
def test_only_what_breaks_a_caller_counts_as_a_change(signature, is_kept):
    before = {"f": "(x, dim=0, *, out=None)"}
    assert (pinned_api.breaks(before, {"f": signature, "g": "()"}) == []) == is_kept
    assert pinned_api.breaks(before, {}) == ["f is gone"]


def test_every_method_of_tensor_has_a_docstring():
    members = {name: getattr(ad.Tensor, name) for name in dir(ad.Tensor) if name[0] != "_"}
    assert [
        name for name, member in members.items() if callable(member) and not member.__doc__
    ] == []


def test_the_import_loads_numpy_and_nothing_else():
    script = """
import sys, numpy
before = set(sys.modules)
import adapter
print({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert run_python("-c", script).stdout == "{'adapter'}\n"


@pytest.mark.parametrize("name", [*FUNCTIONS, "adapter", "adapter.Tensor.to"])
def test_docstrings_exist_and_their_examples_run(name):
    documented = {"adapter": ad, "adapter.Tensor.to": ad.Tensor.to, **FUNCTIONS}[name]
    assert documented.__doc__
    examples = doctest.DocTestParser().get_doctest(
        documented.__doc__, {"ad": ad, "np": np}, name, "", 0
    )
    assert doctest.DocTestRunner().run(examples).failed == 0
