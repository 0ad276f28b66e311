"""From a run folder to a file."""

import subprocess
import sys

import pytest

from test.deploy.worlds import Crew, crew_log, plain_views, policy_log
from tianshou_marl import load_policy, train
from tianshou_marl.cli._main import main
from tianshou_marl.deploy import load_agents
from tianshou_marl.net import AgentNet

TINY = {"steps": 200, "evaluations": 2, "test_episodes": 1, "envs": 2, "quiet": True}


class Declining(Crew):
    """Each episode that any copy plays pays less than the one before, so the best weights are the first."""

    played = 0

    def __init__(self):
        super().__init__(plain_views())

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        Declining.played += 1
        return observations, dict.fromkeys(rewards, -Declining.played / 1000), *rest


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train("qmix", Declining, out=tmp_path_factory.mktemp("run"), lr=0.05, step_per_collect=20, **TINY)


def test_the_best_or_the_latest_weights_act_as_the_runs_policy(run, tmp_path):
    out, env, played = str(tmp_path / "new" / "agents.safetensors"), Declining(), []
    for weights, flags in (("best", []), ("latest", ["--weights", "latest", "--overwrite"])):
        assert main(["export", str(run.path), "--out", out, *flags]) == 0
        played.append(crew_log(load_agents(out), env, 0))
        assert played[-1] == policy_log(load_policy(run, weights=weights), env, 0)
    assert played[0] != played[1]


@pytest.mark.slow
def test_export_imports_neither_tianshou_nor_the_environment_that_the_run_names(run, tmp_path):
    script = (
        "import sys; from tianshou_marl.cli._main import main; status = main(sys.argv[1:])\n"
        f"print(status, sorted({{'tianshou', 'pettingzoo', 'numba', {__name__!r}}} & sys.modules.keys()))"
    )
    arguments = ["export", run.path, "--out", tmp_path / "agents.safetensors"]
    assert subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).endswith("0 []\n")


class Mine(AgentNet):
    def forward(self, obs, memory=None, packing=None):
        output = super().forward(obs, memory, packing)
        return output._replace(values=-output.values)


def test_refusals_write_nothing(run, tmp_path, capsys):
    own = train("vdn", "memory", out=tmp_path / "own", model_class=Mine, **TINY)
    before = (run.path / "best.safetensors").read_bytes()
    for folder, out, message in [
        (tmp_path, tmp_path / "file", "not a run folder"),
        (own.path, tmp_path / "file", "code of its author's own"),
        (run.path, run.path / "best.safetensors", "--overwrite"),
        (run.path, tmp_path, "is a folder"),
    ]:
        assert main(["export", str(folder), "--out", str(out)]) == 1
        assert message in capsys.readouterr().err
    assert not (tmp_path / "file").exists()
    assert (run.path / "best.safetensors").read_bytes() == before
