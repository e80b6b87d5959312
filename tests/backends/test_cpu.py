"""Threads, and the code paths that this processor would not take by itself."""

import os
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import adapter as ad
from tests.backends.vector_widths import run_at_the_other_width
from tests.support import assert_close, assert_equal, get, put, randn, run_python


@pytest.fixture
def threads():
    before = ad.get_num_threads()
    yield ad.set_num_threads
    ad.set_num_threads(before)


def layer(x):
    heads = x.linear(x).rms_norm([]).reshape(1, 3, 100, 300)
    return ad.ops.attention(heads, heads, heads, causal=True).softmax() + x[:1].linear(x)


def test_results_do_not_depend_on_the_thread_count(threads):
    x = put(randn(300, 300), "cpu")
    threads(1)
    expected = get(layer(x))
    for count in (7, 2, 3):
        threads(count)
        assert ad.get_num_threads() == count
        assert_equal(layer(x), expected)


def test_concurrent_callers(threads):
    threads(3)
    inputs = [put(randn(300, 300, seed=seed), "cpu") for seed in range(6)]
    expected = [get(layer(x)) for x in inputs]
    with ThreadPoolExecutor(6) as callers:
        for result, serial in zip(callers.map(layer, inputs * 10), expected * 10, strict=True):
            assert_equal(result, serial)


def test_a_fork_while_other_threads_compute_gets_its_own_workers():
    script = """
        import os, signal, threading, adapter as ad
        ad.set_num_threads(2)
        x = ad.ones(512, 512)
        def busy():
            while True:
                x.linear(x)
        x.linear(x)
        threading.Thread(target=busy, daemon=True).start()
        for _ in range(10):
            if os.fork() == 0:
                signal.alarm(60)
                is_right = x.linear(x).add(1).numpy().min() == 513
                os._exit(0 if is_right and len(os.listdir("/proc/self/task")) == 2 else 1)
            print(os.wait()[1])
    """
    assert run_python("-c", textwrap.dedent(script)).stdout.split() == ["0"] * 10


def test_idle_workers_go_to_sleep():
    script = """
        import time, adapter as ad
        ad.set_num_threads(2)
        ad.ones(1 << 20).mul(2)
        while True:
            before = time.process_time()
            time.sleep(0.2)
            if time.process_time() - before < 0.01:
                break
        print(ad.ones(1 << 20).mul(2).numpy().min())
    """
    assert run_python("-c", textwrap.dedent(script)).stdout == "2.0\n"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [4096, 4099])
def test_results_so_large_that_they_bypass_the_cache(dtype, width):
    x = randn(2, width, dtype=dtype)
    many = put(x, "cpu").expand(1024, 2, width)
    table = put(randn(2, 64), "cpu")
    for op in (
        lambda x: x.swiglu(up=x),
        lambda x: x.softmax(),
        lambda x: x.add_rms_norm(x)[0],
        lambda x: x.add_rms_norm(x)[1],
        lambda x: x.rotary_embedding(None, table, table),
        lambda x: x.rotary_embedding(None, table, table, "interleaved"),
    ):
        assert torch.equal(get(op(many)), get(op(many[0])).expand(1024, 2, width))


def test_rows_that_end_at_a_guard_page_are_not_overrun():
    script = """
        import ctypes, mmap, numpy as np, adapter as ad
        def guarded(*shape):
            size = 4 * int(np.prod(shape))
            pages = -(-size // 4096) * 4096
            memory = np.frombuffer(mmap.mmap(-1, pages + 4096), np.uint8)
            end = ctypes.c_void_p(memory.ctypes.data + pages)
            assert ctypes.CDLL(None).mprotect(end, 4096, 0) == 0
            return ad.from_numpy(memory[pages - size : pages].view(np.float32).reshape(shape))
        for rows in (1, 5, 19):
            for width in (2, 18, 70):
                x, out = guarded(1, 1, rows, width), guarded(1, 1, rows, width)
                square, half = guarded(width, width), guarded(rows, width // 2)
                ad.ops.add(x, x, out=out)
                ad.ops.softmax(x, out=out)
                ad.ops.rms_norm(x, [], guarded(width), out=out)
                ad.ops.linear(x, square, guarded(width), out=out)
                ad.ops.matmul(x, square, out=out)
                ad.ops.attention(x, x, x, guarded(rows, rows), out=out)
                for mode in ("neox", "interleaved"):
                    ad.ops.rotary_embedding(x, None, half, half, mode, out=out)
                x.argmax(-1)
        print("survived")
    """
    assert run_python("-c", textwrap.dedent(script)).stdout == "survived\n"


@pytest.fixture
def check_command(request):
    return ["check", "--device=cpu", *["--quick"] * (not request.config.getoption("full"))]


def test_the_portable_path(check_command):
    """Baseline instructions only: four lanes, no fused multiply-add, float16 in software."""
    done = run_python("-m", "interop", *check_command, ADAPTER_CPU="portable")
    assert done.stdout.endswith(" 0 failed\n")
    conversions = ["tests/ops/test_conversion.py", "-k", "widens or rounds"]
    done = run_python(
        "-m", "pytest", "-p", "no:cacheprovider", *conversions, ADAPTER_CPU="portable"
    )
    assert " 4 passed" in done.stdout


def test_the_other_vector_width(check_command):
    done = run_at_the_other_width(f"from interop._cli import main; main({check_command})")
    assert done.stdout.endswith(" 0 failed\n")


def test_the_default_thread_count_follows_the_environment():
    script = "import adapter; print(adapter.get_num_threads())"
    assert run_python("-c", script, OMP_NUM_THREADS="3").stdout == "3\n"
    default = int(run_python("-c", script, OMP_NUM_THREADS="").stdout)
    assert 1 <= default <= len(os.sched_getaffinity(0))


def test_a_very_wide_row_sums_accurately():
    x = randn(1 << 22).abs() + 1
    expected = x.double() * x.double().square().mean().rsqrt()
    assert_close(put(x, "cpu").rms_norm([], eps=0), expected, torch.float32)
