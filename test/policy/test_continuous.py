"""The on-policy learners with continuous, mixed and factored actions."""

import copy
import math
import signal
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from tianshou.data import VectorReplayBuffer

from test.run.teams import outcome, small
from test.run.test_train import run_config
from test.teams import ACTOR_CRITICS, Episode, Script, Table, collector_for, filled, mixed, processed, script
from test.tiers import represented
from tianshou_marl import evaluate, resume, train
from tianshou_marl.cli import main
from tianshou_marl.deploy import load_agents
from tianshou_marl.env import TeamEnv
from tianshou_marl.env.tasks import QuadraticGame, RecallDial, SwitchAndDial
from tianshou_marl.net import AgentNet, as_tensors, reference_path, step_arrays
from tianshou_marl.policy import IACPolicy, IPPOPolicy
from tianshou_marl.spec import EntitySet

TASKS = {"quadratic": QuadraticGame, "switch-dial": SwitchAndDial, "recall-dial": RecallDial}
LN2, LN3, LN_2PI = math.log(2), math.log(3), math.log(2 * math.pi)
# The first agent has two dials. The second has one, and a switch.
SPACES = [Box(2, 4, (2,)), Dict(dial=Box(-10, 0, (1,)), switch=Discrete(2))]
# Their means are (1/2, 0) and 0, the switch is on with a chance of 3/4, and 9 is padding.
OUTPUTS, VALUES = [[[LN3 / 2, 0, 9, 9], [0, 9, 0, LN3]]] * 2, [[[1], [2]]] * 2
# With deviations of 1/2, these lie (2, 0) and 1 deviations from the means. The first is out of bounds.
ACT = [[1.5, 0, 0], [-0.5, 0, 1]]
AT_THE_MEAN = LN2 - LN_2PI / 2
LOG_PROBS = np.array([2 * AT_THE_MEAN - 2, AT_THE_MEAN - 0.5 + math.log(0.75)])
ENTROPY = (3 * (0.5 - AT_THE_MEAN) + 2 * LN2 - 0.75 * LN3) / 2


def dials():
    return script(Episode([5]), actions=SPACES)


def by_hand(kind, **options):
    plain = {"value_normalization": False, "initial_deviation": 0.5}
    return kind(dials().team_spec, model=Table(OUTPUTS), critic=Table(VALUES), **plain | options)


def rollout(policy):
    buffer = filled(policy, dials, 1)
    buffer.act[:], buffer.policy.log_prob[:] = ACT, LOG_PROBS
    return processed(policy, buffer, [0])


def test_iac_loss_and_the_step_of_its_deviations():
    policy = by_hand(IACPolicy, optim=lambda p: torch.optim.SGD(p, 0.1), max_grad_norm=None)
    metrics, actor = policy.learn(rollout(policy)), -(LOG_PROBS @ [4, 3]) / 2
    assert [metrics[name] for name in ("loss_actor", "entropy", "loss")] == pytest.approx(
        [actor, ENTROPY, actor + 0.5 * 12.5 - 0.01 * ENTROPY]
    )
    # A log-deviation's gradient is -(advantage (z² - 1) + ent_coef) over the two agents. Padding has none.
    steps = np.array([[4 * 3 + 0.01, 4 * -1 + 0.01], [0.01, 0]]) * 0.1 / 2
    np.testing.assert_allclose(policy.deviations().detach() + LN2, steps, atol=1e-6)
    assert metrics["deviation"] == pytest.approx(np.exp(steps.flat[:3]).mean() / 2)


def test_ppo_clips_the_ratio_of_the_whole_action():
    policy = by_hand(IPPOPolicy)
    batch = rollout(policy)
    batch.log_prob -= LN2
    assert policy.learn(batch)["loss_actor"] == pytest.approx((-1.2 + 2) / 2)


@pytest.mark.compat
def test_the_buffer_keeps_the_sample_and_the_environment_gets_it_clipped_and_mapped_once():
    spaces = [Box(2, 4, (2,)), Dict(dial=Box(-10, 0, (1,)), switch=Discrete(5))]
    env, clipped, switches = Script(Episode([5]), actions=spaces), 0, set()
    collector = collector_for(IPPOPolicy(TeamEnv(env).team_spec, initial_deviation=1), lambda: TeamEnv(env))
    for row in range(20):
        collector.collect(n_step=1)
        act, (first, second) = collector.buffer.act[row], env.told.values()
        assert first == pytest.approx(3 + act[0, :2].clip(-1, 1))
        assert second == {
            "dial": pytest.approx([-5 + 5 * act[1, 0].clip(-1, 1)], abs=1e-5),
            "switch": act[1, 2],
        }
        clipped, switches = clipped + (abs(act[0, :2]) > 1).sum(), {*switches, second["switch"]}
    assert clipped and max(switches) > 1


@pytest.mark.compat
def test_a_stock_collectors_random_indices_are_stored_whole():
    collector = collector_for(IPPOPolicy(dials().team_spec), dials)
    collector.collect(n_step=20, random=True)
    assert set(collector.buffer.act[:20, 1, 2]) == {0, 1}


def factored():
    return script(Episode([1, 2, 3, 4], held=((1, 0),)), actions=[MultiDiscrete([50] * 3), Discrete(2)])


@pytest.mark.compat
@pytest.mark.parametrize(
    ("name", "make", "core"), [("mappo", mixed, "gru"), ("happo", mixed, "mlp"), ("ippo", factored, "lstm")]
)
def test_log_probabilities_equal_those_at_collection(name, make, core):
    class Compared(ACTOR_CRITICS[name]):
        def actor_loss(self, batch, log_prob):
            torch.testing.assert_close(log_prob[batch.deciding], batch.log_prob[batch.deciding])
            compared.append(int(batch.deciding.sum()))
            return super().actor_loss(batch, log_prob)

    spec, compared = make().team_spec, []
    model = AgentNet(spec, 16, core=core, sharing="none")
    for branch in model.branches:
        branch.head.weight.data.normal_()
    policy = Compared(spec, model=model, lr=0, initial_deviation=1)
    collector = collector_for(policy, make, VectorReplayBuffer(40, 2), envs=2)
    collector.collect(n_step=6)
    collector.reset_buffer(keep_statistics=True)
    collector.collect(n_step=18)
    policy.update(0, collector.buffer, batch_size=2)
    assert sum(compared) == collector.buffer.obs.active.sum()


@pytest.mark.parametrize("encoder", [None, "entities"])
def test_agents_read_their_last_values_and_choices_on_every_path(encoder):
    env = mixed()
    spec = replace(env.team_spec, obs_sets=(EntitySet("units", "vector", 1, 2, 1),))
    net = AgentNet(spec, 16, encoder=encoder)
    obs = {key: np.stack([value] * 3) for key, value in env.reset()[0].items()}
    obs["last_action"][1, :, 0], obs["last_action"][2, :, 2] = 0.5, 1
    found = []
    for path in (reference_path(), nullcontext()):
        with path, torch.no_grad():
            found.append(net(as_tensors(obs, torch.device("cpu"))).values)
    with torch.no_grad():
        found += [] if encoder else [step_arrays(net, obs, None).values]
    assert found[0].shape == (3, 3, 5 + 2) and 0 < found[0].abs().max() < 0.02
    assert all((found[0][row] != found[0][0]).any(-1).all() for row in (1, 2))
    for values in found[1:]:
        torch.testing.assert_close(values, found[0], atol=1e-7, rtol=1e-4)


def test_an_iac_agents_deviation_is_its_own(tmp_path):
    policy = IACPolicy(mixed().team_spec)
    twin = copy.deepcopy(policy)
    policy.update(buffer=filled(policy, mixed, 15))
    policy.save_agent("agent_2", tmp_path / "agent.safetensors")
    twin.load_agent("agent_2", tmp_path / "agent.safetensors")
    assert (twin.deviations() == policy.deviations()).all(-1).tolist() == [False, False, True]


def test_shared_experience_needs_the_same_kinds_of_action():
    def make(*spaces):
        return script(Episode([1, 2]), actions=spaces)

    with pytest.raises(ValueError, match="same actions"):
        IACPolicy(make(Box(0, 1, (2,)), Discrete(2)).team_spec, shared_experience=1)
    alike = make(Box(0, 1, (2,)), Box(0, 1, (2,)))
    policy = IACPolicy(alike.team_spec, shared_experience=1)
    assert policy.update(buffer=filled(policy, lambda: alike, 4))["loss_shared"] != 0


def test_defaults_follow_the_kind_of_action():
    def chosen(task, **settings):
        config = run_config("mappo", task, **settings)
        return config.value("policy.ent_coef") > 0, config.value("model.core")

    assert chosen("memory", episode_steps=1000) == (True, "gru")
    assert chosen("switch-dial") == (False, "gru")
    assert chosen("quadratic", episode_steps=1000) == (False, "mlp")


@pytest.mark.slow
def test_a_stopped_run_ends_as_an_undisturbed_one(tmp_path):
    class Stopping(SwitchAndDial):
        steps_left = math.inf

        def step(self, actions):
            Stopping.steps_left -= 1
            if not Stopping.steps_left:
                signal.raise_signal(signal.SIGINT)
            return super().step(actions)

    settings = small("happo", steps=80, evaluations=1, lag=1, cores=1, batch_size=None)
    whole = train("happo", Stopping, out=tmp_path / "whole", **settings)
    Stopping.steps_left = 50
    with pytest.raises(KeyboardInterrupt):
        train("happo", Stopping, out=tmp_path / "stopped", **settings)
    assert outcome(resume(tmp_path / "stopped", env=Stopping, quiet=True)) == outcome(whole)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "task"),
    represented(
        [("iac", "switch-dial"), ("mappo", "recall-dial"), ("happo", "quadratic")], ("mappo", "recall-dial")
    ),
)
def test_the_known_answer_is_found_and_exported(name, task, tmp_path):
    # IAC takes one step of descent for each rollout. This gives it as many as the others take.
    pace = {"step_per_collect": 40} if name == "iac" else {}
    run = train(name, task, out=tmp_path / "run", steps=5_000, evaluations=1, cores=1, quiet=True, **pace)
    assert evaluate(run, weights="latest").mean > 0.95
    main(["export", str(run.path), "--out", str(tmp_path / "agents.safetensors")])
    agents, env, earned = load_agents(tmp_path / "agents.safetensors"), TASKS[task](), 0
    for seed in range(20):
        views, infos = env.reset(seed=seed)
        for agent in agents.values():
            agent.reset()
        while env.agents:
            moves = {
                key: each.act if infos[key].get("active", True) else each.hold for key, each in agents.items()
            }
            views, rewards, _, _, infos = env.step(
                {key: move(views[key], infos[key].get("action_mask")) for key, move in moves.items()}
            )
            earned += sum(rewards.values()) / 20
    assert earned > 0.95
