"""The code in the README and the docs runs, and their links lead somewhere."""

from __future__ import annotations

import doctest
import re

import numpy as np
import pytest
import torch

import adapter as ad
from adapter._backends.cpu.launch import launch
from adapter._backends.rows import Elements
from adapter._core.value import Value
from adapter._kernels.cpu.arrays import spans
from adapter.ops import _elementwise
from adapter.ops._declare import Declaration
from adapter.ops._dispatch import Op
from tests.support import ROOT, run_python

# The reference comes from the docstrings, whose examples have tests of their own.
MANUAL = [page for page in (ROOT / "docs").rglob("*.md") if page.parent.name != "reference"]
PAGES = [ROOT / "README.md", *sorted(MANUAL)]
# The pages whose fragments, which assume some names, have a test below.
WITH_FRAGMENTS = ["README", "architecture", "benchmarking", "distributed", "transformers"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def fragments_of(name):
    (page,) = [page for page in PAGES if page.stem == name]
    return "from __future__ import annotations\n" + "\n".join(blocks(page, "python"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page):
    sessions = "\n".join(blocks(page, "pycon"))
    examples = doctest.DocTestParser().get_doctest(sessions, {}, page.name, "", 0)
    assert doctest.DocTestRunner().run(examples).failed == 0
    assert bool(blocks(page, "python")) == (page.stem in WITH_FRAGMENTS)
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_docs_name_every_op():
    page = (ROOT / "docs/ops.md").read_text()
    named = set(re.findall(r"`(\w+)`", page))
    named |= {f"{name}_" for name in re.findall(r"`(\w+)`(?!†)", page)}
    assert [name for name in ad.ops.__all__ if name not in named] == []


@pytest.mark.parametrize("name", ["README", "transformers"])
def test_patching(name):
    import transformers

    sizes = dict.fromkeys(["vocab_size", "hidden_size", "intermediate_size"], 32)
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=2)
    model = transformers.LlamaForCausalLM(config)
    plain = type(model.model.norm)
    exec(fragments_of(name), {"model": model})
    assert (type(model.model.norm) is plain) == ("unpatch(model)" in fragments_of(name))


def test_benchmarking(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = fragments_of("benchmarking").replace("64..4096", "64").replace("4096", "64")
    exec(small.replace("output=", "rounds=3, only=['adapter'], output="), {})
    assert "mine" in (tmp_path / "report.html").read_text()


def test_distributed():
    given = "import adapter as ad; x, up, down = ad.ones(1, 2), 9 * ad.eye(2), ad.eye(2)\n"
    script = given + fragments_of("distributed").partition("\n")[2] + "print(y.tolist())"
    alone = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    done = run_python("-c", script, CUDA_VISIBLE_DEVICES="", GLOO_SOCKET_IFNAME="lo", **alone)
    assert done.stdout == "[[10.0, 10.0]]\n"


def test_architecture():
    def op(**options):
        def declare(function):
            made = Op(function.__name__, "")
            made.declaration = Declaration(function, **options)
            return made.call

        return declare

    names = vars(_elementwise) | {"op": op, "spans": spans}
    exec(fragments_of("architecture"), names)
    x, end = torch.tensor([1.0, 2.0]), torch.tensor([5.0, -2.0])
    assert names["lerp"](x, end, 0.25).tolist() == x.lerp(end, 0.25).tolist()

    @op()
    def doubled(x: Value) -> Value:
        out = x.program.empty(x.shape, x.dtype)
        rows = Elements([out, x])
        arguments = [rows.extents, rows.width, rows(out), rows(x)]
        launch(x.program, names["scale"], arguments, items=rows.count, work=x.numel)
        return out

    values = np.arange(40, dtype=np.float32).reshape(2, 20)[:, 1:]
    assert doubled(values).tolist() == (2 * values).tolist()
