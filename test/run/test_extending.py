"""The examples of extension points: short, public, exactly resumed, and doing what they say."""

import ast
import importlib
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from examples import attention_mixer, auxiliary_loss, curriculum, messages
from test.run.teams import outcome, small
from test.run.test_callbacks import Pause
from test.run.test_train import advanced, run_config
from test.teams import Episode, Script
from tianshou_marl import load_policy, resume, train
from tianshou_marl.cli import main
from tianshou_marl.config import Components, RunConfig
from tianshou_marl.data import TeamCollector, TeamReplayBuffer, TeamVectorEnv
from tianshou_marl.deploy import load_agents
from tianshou_marl.env import make_env
from tianshou_marl.net import AgentNet, MessageNet, make_encoder
from tianshou_marl.policy import VDNPolicy
from tianshou_marl.testing import check_mixer
from tianshou_marl.trainer import TrainingWarning
from tianshou_marl.trainer.monitor import Diagnostics

EXAMPLES = ["intrinsic_reward", "attention_mixer", "auxiliary_loss", "curriculum", "messages"]


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_is_short_and_uses_public_names_only(name):
    text = Path(importlib.import_module(f"examples.{name}").__file__).read_text("utf-8")
    assert len(text.splitlines()) < 80
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tianshou_marl"):
            assert {each.name for each in node.names} <= set(importlib.import_module(node.module).__all__)
        if isinstance(node, ast.Attribute | ast.FunctionDef):
            used = node.attr if isinstance(node, ast.Attribute) else node.name
            assert used == "__init__" or not used.startswith("_")


@pytest.mark.slow
@pytest.mark.filterwarnings("error:The environment did not repeat")
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_resumes_exactly(name):
    example = importlib.import_module(f"examples.{name}")
    sizes = small("mappo" if name in ("auxiliary_loss", "curriculum") else "qmix", steps=80, evaluations=1)
    code, settings = example.CODE, {**example.SETTINGS, **sizes}

    def own():
        return [curriculum.Curriculum(needed=0)] if example is curriculum else []

    whole = train(**code, **settings, callbacks=own())
    assert not train(**code, **settings, callbacks=[*own(), Pause(40)], out="a").finished
    assert outcome(resume("a", **code, callbacks=own(), quiet=True)) == outcome(whole)


class Bonus(VDNPolicy):
    def process_fn(self, batch, buffer, indices):
        batch = super().process_fn(batch, buffer, indices)
        batch.rew = batch.rew + 5
        return batch


def test_the_alarms_allow_for_an_intrinsic_reward_and_no_more():
    settings = small("vdn", warmup_steps=0, policy={"return_normalization": False, "discount_factor": 0.5})
    training = advanced(Bonus, lambda: Script(Episode([0.0] * 3)), **settings)
    *rows, last = training.history.rows
    assert (last["shaping"], last["shaping_max"]) == (5, 5)

    def alarms(rows):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            Diagnostics("a", training.policy, training.buffer).check(rows)
        return [str(each.message) for each in caught if each.category is TrainingWarning]

    assert alarms([*rows, {**last, "q_mean": 10}]) == []
    (message,) = alarms([*rows, {**last, "q_mean": 12}])
    assert "to 10," in message
    assert len(alarms([{**row, "shaping_max": 0, "q_mean": 10} for row in (*rows, last)])) == 2


def built(algorithm, settings=None, **classes):
    return RunConfig.for_new_run(
        Components(algorithm, "memory", **classes), None, settings or {}
    ).build_policy()


def test_a_mixer_gets_the_width_of_the_agents_features():
    mixer = built("qmix", {"model.hidden_size": 12}, mixer_class=attention_mixer.AttentionMixer).mixer
    assert mixer.key.in_features == 12
    check_mixer(mixer)


class Open(nn.Module):
    recurrent = False

    def __init__(self, spec, hidden_size, encoder=None, dueling=False):
        super().__init__()
        self.given, self.encoder = (hidden_size, encoder, dueling), make_encoder(spec.obs, encoder)
        self.layer = nn.Linear(self.encoder.output_size, spec.n_actions)


class Wrapping(nn.Module):
    def __init__(self, spec, **kwargs):
        super().__init__()
        self.inner = AgentNet(spec, **kwargs)


def test_a_model_class_gets_the_tuned_settings_that_it_leaves_open():
    usual = run_config("qmix", "memory").build_policy().model.options
    assert usual["dueling"] and usual["encoder"] == "pairwise"
    assert built("qmix", model_class=Open).model.given == (usual["hidden_size"], "pairwise", False)
    assert built("qmix", model_class=Wrapping).model.inner.options == usual
    assert built("qmix", model_class=messages.TargetedMessages).model.options == usual
    policy = built("mappo", {"model.hidden_size": 4}, model_class=Open)
    assert type(policy.critic.branches[0].encoder) is type(policy.model.encoder)


def test_an_auxiliary_loss_reaches_the_agents_and_its_own_network():
    def weights(coef):
        torch.manual_seed(0)
        policy = auxiliary_loss.InferringMAPPO(
            make_env("memory").team_spec, inference_coef=coef, max_grad_norm=None
        )
        collector = TeamCollector(
            policy, TeamVectorEnv([lambda: make_env("memory")]), TeamReplayBuffer(10, 1)
        )
        collector.restart(0)
        collector.collect(n_step=10)
        policy.update(0, collector.buffer)
        return policy.state_dict()

    without, trained = weights(0), weights(1)
    changed = {
        key.partition(".")[0]
        for key in trained
        if "weight" in key and not torch.equal(trained[key], without[key])
    }
    assert changed == {"model", "decoder"}


@pytest.mark.slow
def test_the_curriculum_moves_the_start_back_as_far_as_the_corridor_goes():
    settings = small("mappo", steps=120, evaluations=1, env_kwargs={"length": 3})
    run = train(**curriculum.CODE, **settings, callbacks=[curriculum.Curriculum(needed=0)])
    rows = [row for row in run.rows if "distance" in row]
    assert rows[0]["train_length"] == 1 < max(row["train_length"] for row in rows)
    assert rows[0]["distance"] == 2 and rows[-1]["distance"] == 3


@pytest.mark.slow
def test_agents_learn_to_tell_their_cards_and_do_so_when_deployed():
    settings = {**messages.SETTINGS, "steps": 5000, "env_kwargs": {"n_agents": 2}}
    run = train(**messages.CODE, **settings, out="a", evaluations=2, quiet=True)
    assert main(["export", "a", "--out", "f"]) == 1
    assert main(["export", "a", "--out", "f", "--model_class", "examples.messages:TargetedMessages"]) == 0
    agents = load_agents("f", model_class=messages.TargetedMessages)
    earned = np.mean([messages.play(agents, messages.Whisper(2), seed) for seed in range(50)])
    assert min(run.final_return, earned) > 1.8  # of 2, where agents without messages get 0.5


@pytest.mark.slow
def test_the_built_in_messages_are_exported_from_the_folder_alone():
    run = train("mappo", "memory", model_class=MessageNet, out="a", **small("mappo", steps=40, evaluations=1))
    assert main(["export", "a", "--out", "f"]) == 0
    obs, _ = make_env("memory").reset(seed=0)
    model = load_policy(run, model_class=MessageNet).model
    features = model({key: torch.as_tensor(value)[None] for key, value in obs.items()}).features
    said = load_agents("f")["agent_1"].speak(obs["obs"][1])
    assert said == pytest.approx(model.speak(features)[0, 1].tolist(), abs=1e-5)
