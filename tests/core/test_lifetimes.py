"""Exchanged memory lives exactly as long as something uses it."""

import concurrent.futures
import ctypes
import gc
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
import torch

import adapter as ad
import interop
from tests.support import run_python

ROUTES = {
    "numpy to torch": lambda x: torch.from_dlpack(ad.from_dlpack(x)),
    "torch to numpy": lambda x: np.from_dlpack(ad.from_dlpack(torch.from_numpy(x))),
    "capsule to capsule": lambda x: ad.from_dlpack(x.__dlpack__()).__dlpack__(max_version=(1, 0)),
    "buffer to array": lambda x: ad.from_dlpack(memoryview(x)).numpy(),
    "interop": lambda x: interop.to_numpy(interop.to_torch(x).view(torch.bfloat16)),
}


@pytest.mark.parametrize("route", ROUTES)
def test_many_exchanges_leave_nothing_behind(route):
    source, exchange = np.ones(8, np.float32), ROUTES[route]
    references = sys.getrefcount(source)
    tracemalloc.start()  # It sees capsules' structures too, which NumPy takes from Python.
    try:
        exchange(source)
        before = tracemalloc.get_traced_memory()[0]
        for _ in range(5000):
            exchange(source)
        growth = tracemalloc.get_traced_memory()[0] - before
    finally:
        tracemalloc.stop()
    assert growth < 4 * 5000 and sys.getrefcount(source) == references


def test_threads_make_and_drop_each_others_views():
    sources = [np.full(8, index, np.float32) for index in range(400)]
    alive = [weakref.ref(source) for source in sources]
    routes = list(ROUTES.values())[:4]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        views = list(pool.map(lambda i, x: [routes[i % 4](x)], range(400), sources))
        del sources
        assert all(reference() is not None for reference in alive)
        read = list(pool.map(lambda held: ad.from_dlpack(held.pop()).tolist()[0], views))
    assert read == list(range(400))
    assert all(reference() is None for reference in alive)


@pytest.mark.parametrize("route", ROUTES)
def test_an_exception_survives_the_views_that_it_drops(route):
    alive = []

    def new_source():
        source = np.ones(8, np.float32)
        alive.append(weakref.ref(source))
        return source

    with pytest.raises(ZeroDivisionError):
        [ROUTES[route](new_source()), 1 / 0]
    assert alive[0]() is None


def test_a_consumer_that_refuses_the_dtype_lets_go():
    source = np.ones(8, np.float32)
    alive = weakref.ref(source)
    ours = ad.from_dlpack(torch.from_numpy(source).view(torch.float4_e2m1fn_x2))
    with pytest.raises((RuntimeError, BufferError), match="dtype"):
        np.from_dlpack(ours)
    del source, ours
    assert alive() is None


class Described:
    def __init__(self):
        self.array = np.ones(2)
        self.__array_interface__ = self.array.__array_interface__


class OwnArray(np.ndarray):
    pass


class OwnTorchTensor(torch.Tensor):
    pass


class OwnBuffer(bytearray):
    pass


@pytest.mark.parametrize(
    "new_source",
    [
        Described,
        lambda: OwnArray(2),
        lambda: OwnBuffer(2),
        lambda: torch.ones(2),
        lambda: torch.ones(2).as_subclass(OwnTorchTensor),
    ],
)
def test_a_source_that_holds_its_own_import_is_collected(new_source):
    source = new_source()
    source.ours, alive = ad.from_dlpack(source), weakref.ref(source)
    del source
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    "export", [np.from_dlpack, torch.from_dlpack, ad.Tensor.__dlpack__, ad.Tensor.numpy]
)
def test_a_tensor_that_holds_its_own_export_is_collected(export):
    class Own(ad.Tensor):
        pass

    x = Own([1.0])
    x.view_of_it, alive = export(x), weakref.ref(x.storage())
    del x
    gc.collect()
    assert alive() is None


def test_the_deleter_runs_on_a_thread_that_python_has_never_seen():
    source = np.ones(4)
    alive, capsule = weakref.ref(source), ad.from_numpy(source).__dlpack__()
    del source
    function = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    managed = function(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    used = b"used_dltensor"
    function(("PyCapsule_SetName", ctypes.pythonapi))(capsule, used)
    del capsule
    assert alive() is not None
    libc, thread = ctypes.CDLL(None), ctypes.c_void_p()
    deleter = ctypes.c_void_p.from_address(managed + 56)
    assert libc.pthread_create(ctypes.byref(thread), None, deleter, ctypes.c_void_p(managed)) == 0
    assert libc.pthread_join(thread, None) == 0
    assert alive() is None


def test_long_chains_and_every_kind_of_view_at_exit():
    script = """
import atexit, ctypes, threading, jax.numpy as jnp, numpy as np, torch, adapter as ad, interop
from adapter._core.dlpack import structs

chain = np.ones(2)
for _ in range(10000):
    chain = np.from_dlpack(ad.from_dlpack(interop.to_torch(chain).__dlpack__()))
del chain

sources = [ad.ones(1 << 20), np.ones(2, "f4"), torch.ones(2), jnp.ones(2), jnp.ones(2, "bfloat16")]
converters = [ad.from_dlpack, interop.to_numpy, interop.to_torch, interop.to_jax]
alive = [convert(source) for source in sources for convert in converters]
alive += [ad.ones(2).__dlpack__(), ad.from_dlpack(torch.ones(2).__dlpack__()), alive]
atexit.register(lambda: print(interop.to_numpy(alive[2])[0]))

def hold(view):
    threading.Event().wait()

threading.Thread(target=hold, args=[torch.from_dlpack(ad.ones(2))], daemon=True).start()

# A C++ consumer's static object: it calls the deleter after Python has gone.
capsule, used = ad.ones(2).__dlpack__(), b"used_dltensor"
managed = structs.capsule_pointer(capsule, b"dltensor")
structs.rename_capsule(capsule, used)
del capsule
deleter = ctypes.c_void_p.from_address(managed + 56)
assert getattr(ctypes.CDLL(None), "__cxa_atexit")(deleter, ctypes.c_void_p(managed), None) == 0
"""
    done = run_python("-c", script, JAX_PLATFORMS="cpu")
    assert (done.stdout, done.stderr) == ("1.0\n", "")
