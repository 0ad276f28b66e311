import shutil
from pathlib import Path

import pytest

import tianshou_marl


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A user's working directory, with their own environments."""
    shutil.copy(Path(__file__).with_name("fragile.py"), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(tianshou_marl.__file__).parents[1]))
