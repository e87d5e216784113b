"""The kernel cache, on a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sessionrank

pytestmark = pytest.mark.slow

COUNT_CACHE_HITS_SCRIPT = """
import numpy as np
from sessionrank.kernels.ragged import group_by_key
group_by_key(np.zeros(1, np.int32), 1)
print(sum(group_by_key.stats.cache_hits.values()))
"""
KERNEL_SOURCE = """
from sessionrank import constants
from sessionrank.kernels.compiler import compiled
from sessionrank.helper import add_offset

@compiled
def compute(x):
    return add_offset(x) * constants.FACTOR
"""
HELPER_SOURCE = """
from sessionrank.kernels.compiler import inlined

@inlined
def add_offset(x):
    return x + {offset}
"""


@pytest.fixture
def package(tmp_path):
    source = Path(sessionrank.__file__).parent
    return shutil.copytree(source, tmp_path / source.name, ignore=shutil.ignore_patterns("__pycache__"))


def run_python(code, package, *arguments):
    home_directory = package.parent
    environment = os.environ | {"HOME": str(home_directory), "XDG_CACHE_HOME": str(home_directory / "cache")}
    environment.pop("NUMBA_CACHE_DIR", None)
    command = [sys.executable, "-B", "-c", code, *arguments]
    return subprocess.check_output(
        command, cwd=home_directory, env=environment, text=True, timeout=240
    ).strip()


def block_directory(path):
    """Prevent the creation of a directory at `path`. Unlike permissions, a file there also blocks root."""
    path.touch()


def test_read_only_package_caches_kernels_in_the_user_cache(package):
    block_directory(package / "kernels/__pycache__")
    assert [run_python(COUNT_CACHE_HITS_SCRIPT, package) for _ in range(2)] == ["0", "1"]


def test_model_loads_with_no_writable_cache_directory(package):
    for directory in {path.parent for path in package.rglob("*.py")}:
        block_directory(directory / "__pycache__")
    block_directory(package.parent / "cache")
    model = Path(__file__).parents[1] / "released/0.4.1/models/popularity/model"
    code = "import sys, sessionrank; print(*sessionrank.load(sys.argv[1]).recommend([])['item_id'])"
    expected = sessionrank.load(model).recommend([])["item_id"].tolist()
    assert run_python(code, package, model).split() == expected


def test_kernel_recompiles_when_a_helper_or_constant_in_another_file_changes(package):
    (package / "kernel.py").write_text(KERNEL_SOURCE)
    code = "from sessionrank.kernel import compute; print(compute(1), len(compute.stats.cache_hits))"
    results = []
    for offset, factor in (1, 10), (1, 10), (2, 10), (2, 100):
        (package / "helper.py").write_text(HELPER_SOURCE.format(offset=offset))
        (package / "constants.py").write_text(f"FACTOR = {factor}")
        results.append(run_python(code, package))
    assert results == ["20 0", "20 1", "30 0", "300 0"]
