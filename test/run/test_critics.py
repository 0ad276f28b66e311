"""The off-policy actor-critics under `train`."""

import signal

import numpy as np
import pytest
from torch.optim import Adam

from test.run.teams import outcome, small
from test.run.test_train import run_config
from tianshou_marl import load_policy, resume, train
from tianshou_marl.cli._main import main
from tianshou_marl.config import Components, RunConfig
from tianshou_marl.deploy import load_agents
from tianshou_marl.env import TeamEnv
from tianshou_marl.env.tasks import SwitchAndDial
from tianshou_marl.net import EntityQMixer
from tianshou_marl.policy import MuonAdam


def test_defaults_follow_the_memory_and_the_kind_of_action():
    plain, recurrent = (run_config("masac", "quadratic", model={"core": core}) for core in ("mlp", "lstm"))
    assert (plain.settings.batch_size, recurrent.settings.batch_size) == (256, 16)
    assert [each.build_policy().critic.recurrent for each in (plain, recurrent)] == [False, True]
    warmup = plain.learning.warmup_steps
    assert [plain.learning.eps(step) for step in (0, warmup - 1, warmup)] == [1, 1, 0]


@pytest.mark.parametrize(
    ("task", "steps", "envs", "optimizer"),
    [("recall-dial", 250, 8, Adam), ("recall-dial", 251, 2, MuonAdam), ("memory", 251, 8, Adam)],
)
def test_only_long_continuous_episodes_get_the_defaults_for_robots(task, steps, envs, optimizer):
    config = run_config("masac", task, env_kwargs={"delay": steps - 2})
    assert config.settings.envs == envs
    assert isinstance(config.build_policy().optim, optimizer)


def test_a_mixer_that_reads_the_agents_is_built_for_their_width():
    code = Components("facmac", "quadratic", mixer_class=EntityQMixer)
    policy = RunConfig.for_new_run(code, None, {}).build_policy()
    assert policy.mixer.feature_size == policy.model.hidden_size != 64


@pytest.mark.slow
def test_a_run_resumes_exactly_on_other_cores_and_its_exported_agents_act_as_it_does(tmp_path):
    class Stopping(SwitchAndDial):
        steps_left = -1

        def step(self, actions):
            Stopping.steps_left -= 1
            if not Stopping.steps_left:
                signal.raise_signal(signal.SIGINT)
            return super().step(actions)

    settings = small("masac", steps=120, evaluations=1, lag=1, lr=0.02, critic={"hidden_size": 16})
    whole = train("masac", Stopping, out=tmp_path / "whole", cores=2, **settings)
    Stopping.steps_left = 70
    with pytest.raises(KeyboardInterrupt):
        train("masac", Stopping, out=tmp_path / "stopped", cores=1, **settings)
    assert outcome(resume(tmp_path / "stopped", env=Stopping, quiet=True)) == outcome(whole)

    out = str(tmp_path / "agents.safetensors")
    assert main(["export", str(whole.path), "--out", out]) == 0
    with (policy := load_policy(whole)).greedy():
        dial, switch = policy.compute_action(TeamEnv(SwitchAndDial()).reset(seed=0)[0])[0]
    views, infos = SwitchAndDial().reset(seed=0)
    action = load_agents(out)["agent_0"].act(views["agent_0"], infos["agent_0"]["action_mask"])
    np.testing.assert_allclose([*action["dial"], action["switch"]], [15 + 5 * dial, switch], atol=1e-4)
