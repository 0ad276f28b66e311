"""The Python in the manual runs. A page's blocks run in order, in one namespace."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [page for page in sorted((ROOT / "docs").rglob("*.md")) if BLOCK.search(page.read_text("utf-8"))]


def run(code, page, monkeypatch, folder):
    monkeypatch.chdir(folder)
    module = ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    exec(compile(code, page, "exec"), vars(module))
    return vars(module)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_code_runs(page, monkeypatch, tmp_path):
    run("\n".join(BLOCK.findall(page.read_text("utf-8"))), page, monkeypatch, tmp_path)


def test_the_readmes_script_runs_for_one_short_epoch(monkeypatch, tmp_path):
    (code,) = BLOCK.findall((ROOT / "README.md").read_text("utf-8"))
    code = re.sub(r"max_epoch=\w+, step_per_epoch=\w+", "max_epoch=1, step_per_epoch=400", code)
    assert run(code, "README.md", monkeypatch, tmp_path)["result"]["train_step"] == 400
