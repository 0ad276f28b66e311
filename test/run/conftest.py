import pytest

import tianshou_marl
from test.run.teams import small


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="package")
def trained(tmp_path_factory):
    """A finished run of a built-in task. Copy it before changing it."""
    out = tmp_path_factory.mktemp("trained") / "run"
    return tianshou_marl.train("qmix", "memory", out=out, **small("qmix"))
