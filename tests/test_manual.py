"""Every example runs, and every snippet in the README, the manual and the docstrings."""

import inspect
import re
import runpy
import sys
import textwrap
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.inference.registry import SAMPLERS
from pymc_npdensity.priors.registry import PRIORS

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: snippets
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (snippets := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}
PUBLIC = {
    prefix + name: getattr(module, name)
    for prefix, module in {"": npd, "theory.": npd.theory}.items()
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}
DOCSTRINGS = {
    name: [textwrap.dedent(block) for block in blocks]
    for name, member in PUBLIC.items()
    if (blocks := re.findall(r"block:: python\n((?:\n|    .*)+)", inspect.getdoc(member)))
}
pytestmark = pytest.mark.filterwarnings("ignore:Left out", "ignore:Pareto k")


@pytest.fixture(autouse=True)
def isolate_snippet(tmp_path, monkeypatch):
    """Run in a temporary directory, and restore the registries that a snippet extends."""
    monkeypatch.chdir(tmp_path)
    samplers = list(SAMPLERS)
    with mock.patch.dict(PRIORS):
        yield
    SAMPLERS[:] = samplers
    plt.close("all")


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.stem)
def test_examples_run_and_save_plots(example, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(example), str(tmp_path)])
    runpy.run_path(str(example))
    assert len(list(tmp_path.glob("*.png"))) >= 2


def run_snippets(name, monkeypatch):
    """Run the snippets of one page or docstring, and return the names that they define."""
    default_rng = np.random.default_rng
    monkeypatch.setattr(
        np.random, "default_rng", lambda seed=None: default_rng(0 if seed is None else seed)
    )
    namespace = {"__name__": __name__}
    for snippet in (PAGES | DOCSTRINGS)[name]:
        exec(compile(snippet, name, "exec"), namespace)
    return namespace


@pytest.mark.parametrize("name", sorted((PAGES | DOCSTRINGS).keys() - {"architecture.md"}))
def test_snippets_run_without_a_warning_or_traceback(name, monkeypatch, capfd, caplog):
    run_snippets(name, monkeypatch)
    assert "Traceback" not in "".join(capfd.readouterr())
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []


def test_the_extension_examples_recover_their_truths(monkeypatch):
    namespace = run_snippets("architecture.md", monkeypatch)
    assert namespace["bumps"].spec.prior == "Bumps"
    assert namespace["approximate"].spec.method == "gaussian"
    expected_medians = {
        "bumps": np.median(npd.datasets.galaxies()),
        "unbiased": stats.gamma(9).median(),
        "approximate": stats.gamma(10).median(),
    }
    for name, expected in expected_medians.items():
        assert namespace[name].ppf(0.5).item() == pytest.approx(expected, abs=0.4)


def test_the_api_page_has_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert set(PUBLIC) <= set(re.findall(r":: pymc_npdensity\.([\w.]+)", page))
