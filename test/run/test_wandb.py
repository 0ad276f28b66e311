"""What Weights & Biases is sent. It stays offline."""

from pathlib import Path

import pytest

from test.run.teams import logged_returns, small, tensorboard_returns
from tianshou_marl import resume, train

pytestmark = pytest.mark.slow


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    import wandb

    yield wandb
    wandb.teardown()


def evaluated_steps(folder):
    """Read from W&B's own logs: a header, and then records that each follow a checksum, a size and a type."""
    from wandb.proto.wandb_internal_pb2 import Record

    steps = []
    for log in Path(folder).glob("wandb/offline-run-*/*.wandb"):
        data, at = log.read_bytes(), 7
        assert len(data) < 2**15, "longer logs split their records"
        while at < len(data):
            end = at + 7 + int.from_bytes(data[at + 4 : at + 6], "little")
            items = Record.FromString(data[at + 7 : end]).history.item
            row, at = {item.key or ".".join(item.nested_key): item.value_json for item in items}, end
            steps += [int(row["global_step"])] if "test/return" in row else []
    return sorted(steps)


def test_resuming_in_one_process_sends_each_row_once(wandb):
    train("vdn", "matrix", out="a", wandb="teams", **small("vdn", steps=40))
    run = resume("a", steps=80, quiet=True)
    assert wandb.run is None
    assert evaluated_steps("a") == [row["env_step"] for row in run.evaluations]
    assert tensorboard_returns(run) == logged_returns(run)


def test_a_run_that_the_user_has_open_gets_the_rows_and_stays_open(wandb):
    with wandb.init(project="mine", dir=".") as theirs:
        run = train("vdn", "matrix", out="a", wandb="teams", **small("vdn", steps=40))
        assert wandb.run is theirs
    assert evaluated_steps(".") == [row["env_step"] for row in run.evaluations]
