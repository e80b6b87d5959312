"""Check, plan, launch: what is kept between calls, and what `explain` sees."""

import threading

import pytest

import adapter as ad
from adapter import ops
from adapter._backends.cpu import compiler
from adapter.ops import _dispatch
from adapter.ops._generated._attention import _attention_op


def test_a_repeat_call_takes_the_fast_path(device, monkeypatch):
    x, ids = ad.ones(1, 2, 4, 8, device=device), ad.arange(2, device=device)
    calls = [
        lambda: x + 1.5,
        lambda: x.mul_(x),
        lambda: x.rms_norm([8], x[0, 0, 0]),
        lambda: x.add_rms_norm(x),
        lambda: x.reshape(2, -1).permute((1, 0)),
        lambda: x[..., None, 1:],
        lambda: x.argmax([2, 3]),
        lambda: ops.attention(x, x, x, causal=True),
        lambda: ops.embedding(ids, x[0, 0], dtype=ad.float16),
    ]
    for call in calls:
        call()
    slow = []
    monkeypatch.setattr(_dispatch.Op, "call", lambda op, *values: slow.append(op.name))
    for call in calls:
        call()
    assert slow == []


def test_new_lengths_compile_nothing_and_the_plans_stay_bounded():
    memory = ad.ones(1, 1, _dispatch.PLAN_LIMIT + 200, 8)
    query = memory[:, :, :1]
    ops.attention(query, query, query)
    kernels = len(compiler._addresses)
    for length in range(2, memory.shape[2]):
        ops.attention(query, memory[:, :, :length], memory[:, :, :length])
    assert len(compiler._addresses) == kernels
    assert len(_attention_op.plans) <= _dispatch.PLAN_LIMIT


def test_an_option_in_a_tensor_is_read_on_each_call():
    x, alpha = ad.ones(1), ad.tensor(2.0)
    assert x.add(x, alpha).item() == 3
    assert x.add(x, alpha.fill_(5)).item() == 6


def test_explain_names_kernels_and_copies(device):
    x = ad.ones(3, 4, device=device)
    explanation = ad.explain(lambda: x.T.reshape(-1).softmax())
    assert [(step.op, step.device) for step in explanation.steps] == [
        ("reshape", device),
        ("softmax", device),
    ]
    assert [step.copy for step in explanation.copies] == ["x float32[4, 3]"]
    assert str(explanation).endswith(f"softmax on {device}: adapter softmax")
    assert explanation.result.shape == (12,)


def test_explain_nests_and_ignores_other_threads():
    x = ad.ones(2)

    def work():
        other = threading.Thread(target=x.softmax)
        other.start()
        other.join()
        return ad.explain(x.add, 1), x.mul(2)

    outer = ad.explain(work)
    assert [step.op for step in outer.steps] == ["add", "mul"]
    assert [step.op for step in outer.result[0].steps] == ["add"]
    with pytest.raises(ZeroDivisionError):
        ad.explain(lambda: 1 / 0)
    assert ad.explain(x.reshape, 2).steps == ()
