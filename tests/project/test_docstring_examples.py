"""Every `>>>` example in the source runs, with `np` and `sl` at hand, in an empty folder."""

import doctest
import importlib

import numpy as np
import pytest
from support import ROOT

import statlin as sl

# The folders of the source, and the packages that they are installed as.
PACKAGES = {
    "src/statlin": "statlin",
    "models": "statlin.models",
    "estimators": "statlin.estimators",
}


def modules_with_examples():
    for folder, package in PACKAGES.items():
        for path in sorted((ROOT / folder).rglob("*.py")):
            if ">>> " in path.read_text("utf-8"):
                parts = path.relative_to(ROOT / folder).with_suffix("").parts
                yield ".".join([package, *parts]).removesuffix(".__init__")


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_the_examples_print_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = doctest.testmod(
        importlib.import_module(name),
        extraglobs={"np": np, "sl": sl},
        optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE,
        verbose=False,
    )
    assert outcome.attempted > 0
    assert outcome.failed == 0
