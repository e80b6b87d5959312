"""Child processes on the simulator."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests import simulator

pytestmark = pytest.mark.sim

ROOT = Path(__file__).parents[2]

DESCRIBE_DEVICES = """
from cuda.bindings import driver
from nvmath.bindings import cublasLt
driver.cuInit(0)
minor = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
print(driver.cuDeviceGetCount()[1], driver.cuDeviceGetAttribute(minor, 0)[1])
print(b"Simulator" in driver.cuDeviceGetName(64, 0)[1])
driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
print(cublasLt.create() != 0)
"""

TOUCH_DEVICE_MEMORY = """
import ctypes, resource
import numpy as np
from tests.simulator import arrays
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
array = arrays.array(np.ones(4, np.uint8))
print(array.get().sum(), flush=True)
print(ctypes.string_at(array.pointer, 1))
"""

LAUNCH_BOUNDED_KERNEL = """
import sys
import numpy as np
from cuda.bindings import driver
from tests.simulator import arrays, testing
x = arrays.array(np.zeros(128, np.float32))
driver.cuCtxSetCurrent(arrays.primary_context(0))
module = arrays.checked(driver.cuModuleLoadData(testing.compile_cubin("strided", sys.argv[1])))
function = arrays.checked(driver.cuModuleGetFunction(module, b"strided"))
arguments = np.array((x.pointer, x.pointer, 1), "u8, u8, i8")[()]
for threads in (128, 129):
    testing.launch(function, x.stream, arguments, block=(threads, 1, 1))
    print(x.get().sum())
"""

ASK_FOR_CUTENSOR = """
from nvmath.bindings import cutensor
from tests import simulator
simulator.install()
try:
    print(cutensor.get_version())
except RuntimeError as error:
    print(type(error).__name__)
"""

TRY_NEW_TYPES = """
import contextlib
import numpy as np
from cuda.bindings import driver
from tests import simulator
from tests.simulator import arrays, tensor_operations, test_cublaslt as lt
driver.cuCtxSetCurrent(arrays.primary_context(0))
product = lt.Product(contextlib.ExitStack(), *lt.narrow_operands(), "f", (1, 0))
with lt.refused("float8 needs capability 8.9"):
    product.plan()
library, values = tensor_operations.Library(contextlib.ExitStack()), [np.ones(2, "f")] * 3
library.operation("contraction", "i i i", values, compute="TF32")
with tensor_operations.refused("no such combination"):
    library.operation("contraction", "i i i", values, compute="9X16BF")
"""


def run_python(*arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )


def test_command_runs_on_the_chosen_devices_with_no_code_of_its_own():
    wrapper = ["-m", "tests.simulator", "--devices=3", "--capability=8.6"]
    child = run_python(*wrapper, sys.executable, "-c", DESCRIBE_DEVICES)
    assert child.stdout.split() == ["3", "6", "True", "True"], child.stderr


@pytest.mark.parametrize(("capability", "target"), [((8, 6), "sm_80"), ((12, 0), "sm_120")])
def test_cubins_of_other_architectures_are_understood(capability, target):
    variables = simulator.environment(capability=capability)
    child = run_python("-c", LAUNCH_BOUNDED_KERNEL, target, **variables)
    assert child.stdout == "128.0\n", child.stderr
    assert "exceeds the kernel's __launch_bounds__" in child.stderr


def test_machine_with_no_device():
    code = "from cuda.bindings import driver; print(driver.cuInit(0)[0].name)"
    child = run_python("-c", code, **simulator.environment(devices=0))
    assert child.stdout == "CUDA_ERROR_NO_DEVICE\n"


def test_machine_without_cutensor():
    child = run_python("-c", ASK_FOR_CUTENSOR, **simulator.environment(cutensor=False))
    assert child.stdout.endswith("NotFoundError\n"), child.stderr
    with pytest.raises(RuntimeError, match="already loaded"):
        simulator.install(cutensor=False)


def test_installed_cutensor_is_hidden(tmp_path, monkeypatch):
    (tmp_path / "cutensor").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    child = run_python("-c", ASK_FOR_CUTENSOR, **simulator.environment(cutensor=False))
    assert child.stdout == "FunctionNotFoundError\n", child.stderr


def test_older_device_lacks_the_newer_types():
    child = run_python("-c", TRY_NEW_TYPES, **simulator.environment(capability=(8, 6)))
    assert child.returncode == 0, child.stderr


def test_host_crashes_on_device_memory():
    child = run_python("-c", TOUCH_DEVICE_MEMORY, **simulator.environment())
    assert (child.stdout, child.returncode) == ("4\n", -signal.SIGSEGV)
