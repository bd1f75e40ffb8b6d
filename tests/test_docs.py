"""The manual's code, and the examples that need no outside data, must run."""

import re
import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = {
    page.name: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}


@pytest.mark.parametrize("page", sorted(name for name, text in PAGES.items() if BLOCK.search(text)))
def test_code_blocks(page):
    names = {}
    exec(compile("\n".join(BLOCK.findall(PAGES[page])), page, "exec"), names)
    assert "sl" in names


@pytest.mark.parametrize(
    ("name", "printed"),
    [("nile", "R = 15099"), ("co2", "over 209 weeks"), ("two_moons", "Accuracy 0.94")],
)
def test_examples(name, printed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    pyplot.close("all")
    assert printed in capsys.readouterr().out
    assert (tmp_path / f"{name}.png").exists()
