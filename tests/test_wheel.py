"""What an install gets. The other tests run from the checkout, where every file is at hand."""

import email
import re
import shutil
import zipfile

import pytest

from tests.support import ROOT, run_python

PACKAGES = ["adapter", "interop"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A copy, since a build takes files from whatever an earlier one has left behind."""
    folder = tmp_path_factory.mktemp("project")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__py*", ".*"))
    return folder


@pytest.fixture(scope="module")
def wheel(project):
    script = "import os, sys, setuptools.build_meta as b; os.chdir(sys.argv[1]); b.build_wheel('.')"
    run_python("-c", script, project)
    (path,) = project.glob("*-py3-none-any.whl")
    with zipfile.ZipFile(path) as archive:
        yield archive


def test_it_holds_every_file_of_the_packages_and_no_other(project, wheel):
    paths = [path for name in PACKAGES for path in (project / name).rglob("*") if path.is_file()]
    shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert shipped == {path.relative_to(project).as_posix() for path in paths}


def test_it_needs_no_framework_and_nothing_of_cuda(wheel):
    (name,) = [name for name in wheel.namelist() if name.endswith(".dist-info/METADATA")]
    lines = email.message_from_bytes(wheel.read(name)).get_all("Requires-Dist")
    needed = {re.match(r"\w+", line)[0] for line in lines if "extra ==" not in line}
    assert needed == {"numpy", "llvmlite", "ml_dtypes", "opt_einsum", "einops"}
