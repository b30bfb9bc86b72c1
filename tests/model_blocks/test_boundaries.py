"""Registry edits and private interfaces are confined to their modules."""

import ast
from pathlib import Path

import pytest

import pymc_npdensity

PACKAGE_DIRECTORY = Path(pymc_npdensity.__file__).parent
REGISTRY_MODULE = "pymc_backend/registry.py"
ADAPTER_MODULES = {
    "pymc_backend/pymc_adapter.py",
    "pymc_backend/numba_adapter.py",
    "kernels/cache.py",
}
RESTRICTED_REGISTRIES = {
    *("rvs_to_values", "values_to_rvs", "rvs_to_transforms", "rvs_to_initial_values"),
    *("named_vars_to_dims", "dim_lengths", "register_data_var", "add_named_variable"),
}
READABLE_REGISTRIES = {"named_vars", "free_RVs", "observed_RVs", "deterministics", "potentials"}
GRAPH_ATTRIBUTES = {"owner", "type", "index", "outputs", "inputs", "register_rv"}
MUTATING_METHODS = {"append", "extend", "insert", "remove", "pop", "clear", "update", "setdefault"}
LIBRARIES = {"pymc", "pytensor", "numba", "llvmlite"}
UNDOCUMENTED_MODULES = (
    "numba.core",
    "llvmlite",
    "pymc.logprob.rewriting",
    "pymc.logprob.transform_value",
)
PRIVATE_ATTRIBUTES = {
    *("_predict_at", "_print_name", "_ndim_supp", "_repr_latex_", "_coords", "_dim_lengths"),
    *("_cache", "_impl", "overloads", "__func__"),
}


def parse_modules():
    return {
        path.relative_to(PACKAGE_DIRECTORY).as_posix(): ast.parse(path.read_text())
        for path in PACKAGE_DIRECTORY.rglob("*.py")
    }


def is_model_edit(node):
    if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
        return getattr(node.value, "attr", None) in READABLE_REGISTRIES | GRAPH_ATTRIBUTES
    if not isinstance(node, ast.Attribute):
        return False
    if node.attr in MUTATING_METHODS:
        return getattr(node.value, "attr", None) in READABLE_REGISTRIES
    if isinstance(node.ctx, ast.Load) or getattr(node.value, "id", None) == "self":
        return node.attr in RESTRICTED_REGISTRIES
    return node.attr in RESTRICTED_REGISTRIES | READABLE_REGISTRIES | GRAPH_ATTRIBUTES


def is_private_use(node):
    if isinstance(node, ast.Attribute):
        return node.attr in PRIVATE_ATTRIBUTES and getattr(node.value, "id", None) != "self"
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return False
    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
    return any(
        path.partition(".")[0] in LIBRARIES
        and ("._" in path or path.startswith(UNDOCUMENTED_MODULES))
        for path in (prefix + alias.name for alias in node.names)
    )


def find_modules(predicate):
    return {name for name, tree in parse_modules().items() if any(map(predicate, ast.walk(tree)))}


def test_only_the_registry_module_edits_a_model():
    assert find_modules(is_model_edit) == {REGISTRY_MODULE}


def test_only_the_adapters_use_private_interfaces():
    assert find_modules(is_private_use) == ADAPTER_MODULES


@pytest.mark.parametrize(
    "source",
    [
        "del model.named_vars['f']",
        "model.free_RVs.remove(f)",
        "f.owner = node",
        "node.outputs[0] = f",
        "model.rvs_to_values.pop(f)",
    ],
)
def test_model_edits_are_detected(source):
    assert any(map(is_model_edit, ast.walk(ast.parse(source))))
