"""Builds the stand-in libraries with g++, once for each version of their source."""

import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from cuda.pathfinder import find_nvidia_header_directory

SOURCE = Path(__file__).resolve().parent
CACHE = SOURCE.parents[1] / ".cache" / "simulator"

DRIVER = "libcuda.so.1"
CUBLASLT = "libcublasLt.so.13"
# In folders of their own, where the loader finds them only if it is told to.
CUTENSOR = "cutensor/libcutensor.so.2"
EMPTY_CUTENSOR = "empty/libcutensor.so.2"
# In load order: each finds what it needs of the earlier ones among the global symbols.
_PARTS = {
    DRIVER: ("core", "kernel", "driver"),
    CUBLASLT: ("numeric", "cublaslt"),
    CUTENSOR: ("cutensor",),
    EMPTY_CUTENSOR: (),
}

_FLAGS = ["-std=c++20", "-O2", "-Wall", "-Wextra", "-pipe", "-shared", "-fPIC"]
_FLAGS += ["-fno-semantic-interposition", "-fno-strict-aliasing", "-ffp-contract=off"]


@functools.cache
def build() -> Path:
    """Returns the directory that holds the libraries, the shim and the compiled kernels."""
    directory = CACHE / _source_hash()
    finished = directory / "finished"
    if finished.exists():
        return directory
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            shutil.copytree(SOURCE / "shim", directory / "shim", dirs_exist_ok=True)
            (directory / "kernels").mkdir(exist_ok=True)
            _compile_libraries(directory)
            finished.touch()
    return directory


def _source_hash() -> str:
    if shutil.which("g++") is None:
        raise RuntimeError("the simulator needs g++ on the PATH")
    digest = hashlib.sha256(subprocess.check_output(["g++", "--version"]))
    sources = [path for path in SOURCE.glob("*/*") if path.suffix in {".cpp", ".h", ".cuh"}]
    for path in [Path(__file__), *sorted(sources)]:
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def _compile_libraries(directory: Path) -> None:
    compilers = {name: _start_compiler(name, directory) for name in _PARTS}
    logs = {name: compiler.communicate()[0] for name, compiler in compilers.items()}
    for name, compiler in compilers.items():
        if compiler.returncode != 0:
            raise RuntimeError(f"building the simulator's {name} failed:\n{logs[name]}")


def _start_compiler(name: str, directory: Path) -> subprocess.Popen[str]:
    # One translation unit a library: the standard headers take longer to parse than our code.
    sources = [path for part in _PARTS[name] for path in sorted((SOURCE / part).glob("*.cpp"))]
    target = directory / name
    target.parent.mkdir(exist_ok=True)
    command = ["g++", *_FLAGS, f"-I{SOURCE}", f"-Wl,-soname,{target.name}", "-o", str(target)]
    if name == CUTENSOR:
        command.append("-O1")  # Builds sooner, and its inner loops are in `numeric`.
    command += [f"-isystem{path}" for path in _vendor_headers()]
    command += [f"-include{path}" for path in sources]
    return subprocess.Popen(
        [*command, "-x", "c++", os.devnull],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def _vendor_headers() -> list[str]:
    """The stand-ins define what the real headers declare, so the compiler checks each signature."""
    directories = [find_nvidia_header_directory(name) for name in ("cudart", "cublas", "cccl")]
    if None in directories:
        raise RuntimeError("the simulator needs cuda-toolkit[cublas,cudart,crt,cccl]==13.*")
    return directories
