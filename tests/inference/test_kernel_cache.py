"""The disk cache of kernels, in subprocesses that import a copy of the package."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pymc_npdensity

PACKAGE_DIRECTORY = Path(pymc_npdensity.__file__).parent
CALLEE = """
from pymc_npdensity.kernels.jit import compile_inline

@compile_inline
def get_constant():
    return {}
"""
CALLER = """
from numba import types
from pymc_npdensity.kernels.callee import get_constant
from pymc_npdensity.kernels.jit import compile_callback, compile_kernel

@compile_kernel
def call_kernel():
    return get_constant()

@compile_callback(types.int64())
def callback():
    return get_constant()
"""
SCRIPT = """
from pymc_npdensity.kernels.caller import call_kernel, callback
values = call_kernel(), callback.ctypes()
print((values, call_kernel.stats.cache_hits.total() + callback.cache_hits))
"""


@pytest.fixture
def kernel_directory(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    directory = shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "pymc_npdensity", ignore=ignore)
    directory /= "kernels"
    (directory / "callee.py").write_text(CALLEE.format(1))
    (directory / "caller.py").write_text(CALLER)
    return directory


def run_kernels(root, **variables):
    """Return the results of the kernel and the callback, and the number of cache hits."""
    environment = {**os.environ, "PYTHONPATH": str(root), "NUMBA_CACHE_DIR": "", **variables}
    command = [sys.executable, "-B", "-W", "error", "-c", SCRIPT]
    return ast.literal_eval(subprocess.check_output(command, cwd=root, env=environment, text=True))


def test_a_change_in_another_file_invalidates_the_cache(kernel_directory, tmp_path):
    assert run_kernels(tmp_path) == ((1, 1), 0)
    assert run_kernels(tmp_path) == ((1, 1), 2)
    old_files = set((kernel_directory / "__pycache__").iterdir())
    (kernel_directory / "callee.py").write_text(CALLEE.format(2))
    assert run_kernels(tmp_path) == ((2, 2), 0)
    assert old_files and not any(path.exists() for path in old_files)


def test_kernels_run_without_a_writable_directory(kernel_directory, tmp_path):
    # Unlike permissions, a file in place of a directory also stops a superuser.
    regular_file = kernel_directory / "__pycache__"
    regular_file.touch()
    variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(regular_file))
    assert run_kernels(tmp_path, **variables) == ((1, 1), 0)


def test_pytensor_imports_without_a_writable_home(tmp_path):
    (regular_file := tmp_path / "home").touch()
    environment = {**os.environ, "HOME": str(regular_file), "TMPDIR": str(tmp_path)}
    environment["PYTENSOR_FLAGS"] = "cxx="
    command = [sys.executable, "-c", "import pymc_npdensity, pytensor"]
    subprocess.run(command, cwd=PACKAGE_DIRECTORY.parent, env=environment, check=True)
    assert list(tmp_path.iterdir()) == [regular_file]


def test_kernels_import_constants_only_from_hashed_modules():
    # numba freezes global values in compiled code. Classes are used only by the Python helpers.
    hashed = ("pymc_npdensity.kernels", "pymc_npdensity.numerics.special")
    for path in (PACKAGE_DIRECTORY / "kernels").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.keyword):
                assert node.arg != "cache", f"{path.name} bypasses the kernel cache"
            if isinstance(node, ast.ImportFrom) and node.module.startswith("pymc_npdensity"):
                is_class = all(
                    alias.name[0].isupper() and not alias.name.isupper() for alias in node.names
                )
                assert node.module.startswith(hashed) or is_class, f"{path.name}: {node.module}"
