"""Imports point one way, and load nothing heavy."""

import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "pymc_npdensity"
LAYERS = [
    {"numerics", "progress", "threads", "compile_directory", "defaults"},
    {"validation", "datasets"},
    {"distributions"},
    {"kernels"},
    {"observations"},
    {"io"},
    {"stats", "discretization"},
    {"latent_gaussian"},
    {"pymc_backend"},
    {"priors"},
    {"regression"},
    {"results"},
    {"model_blocks"},
    {"model"},
    {"hypothesis_tests", "inference"},
    {"plots", "fitting"},
    {"refitting"},
    {"theory"},
]
"""A package imports only from earlier layers."""


def get_imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("pymc_npdensity."):
            yield node.module.split(".")[1]


def test_imports_point_one_way():
    depth = {name: index for index, layer in enumerate(LAYERS) for name in layer}
    violations = [
        f"{path.relative_to(PACKAGE)} imports {imported}"
        for path in PACKAGE.rglob("*.py")
        for package in [path.relative_to(PACKAGE).parts[0].removesuffix(".py")]
        for imported in get_imported_packages(path)
        if imported != package and depth[imported] >= depth[package]
    ]
    assert not violations


def test_importing_loads_nothing_heavy():
    check = "import sys, pymc_npdensity; sys.exit('numba' in sys.modules or 'pymc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], cwd=ROOT).returncode == 0
