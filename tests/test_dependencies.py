"""`pyproject.toml` declares every distribution that the package imports."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
INDIRECT_DEPENDENCIES = {"arviz", "h5netcdf", "h5py"}
"""The manual's examples import ArviZ, and xarray needs the other two to save a fit."""


def normalize_name(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def find_imports():
    """Return the distributions that are imported at module level, and those imported anywhere."""
    distributions, eager, every = packages_distributions(), set(), set()
    for path in (ROOT / "pymc_npdensity").rglob("*.py"):
        tree = ast.parse(path.read_text("utf-8"))
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                modules = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules = [node.module]
            else:
                continue
            packages = {module.partition(".")[0] for module in modules}
            for package in packages - sys.stdlib_module_names - {"pymc_npdensity"}:
                name = normalize_name(distributions.get(package, [package])[0])
                every.add(name)
                if node in tree.body:
                    eager.add(name)
    return eager, every


def test_imports_match_the_declared_dependencies():
    eager, every = find_imports()
    required = set(map(normalize_name, PROJECT["dependencies"]))
    optional = {
        normalize_name(requirement)
        for extra in PROJECT["optional-dependencies"].values()
        for requirement in extra
    }
    assert eager - required == set()
    assert every - required - optional == set()
    assert required - every - INDIRECT_DEPENDENCIES == set()
