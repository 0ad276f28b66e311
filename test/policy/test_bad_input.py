"""Each mistake fails at once, names its cause, and leaves the weights alone."""

import subprocess
import sys

import pytest
import torch
from tianshou.data import Collector, ReplayBuffer, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from torch import nn
from torch.optim.lr_scheduler import StepLR

from test.teams import Episode, Script, collector_for, eventful, filled, script, weights_of
from tianshou_marl import policy as policies
from tianshou_marl._compat._version import GENERATION
from tianshou_marl.net import AgentNet, QMixer
from tianshou_marl.policy import IPPOPolicy, QMIXPolicy
from tianshou_marl.trainer import offpolicy_trainer, onpolicy_trainer

SPEC, OTHER_SPEC = eventful().team_spec, script(Episode([0])).team_spec


@pytest.mark.parametrize(
    ("kind", "options", "complaint"),
    [
        ("QMIX", {"discount_factor": 1.5}, "discount_factor .* at most 1, not 1.5"),
        ("QMIX", {"discount_factor": float("nan")}, "discount_factor"),
        ("QMIX", {"lr": "1e-3"}, "lr must be a number"),
        ("QMIX", {"estimation_step": 0}, "estimation_step"),
        ("QMIX", {"estimation_step": 3, "td_lambda": 0.5}, "alternatives"),
        ("QMIX", {"target_update_freq": 3, "tau": 0.5}, "alternatives"),
        ("QMIX", {"sequence_length": 2.5}, "sequence_length must be a whole number"),
        ("QMIX", {"lr": 0.1, "optim": torch.optim.Adam}, "set the rate there"),
        ("QMIX", {"optim": "adam"}, "optim must be a torch optimiser"),
        ("QMIX", {"model": AgentNet(OTHER_SPEC)}, "model was built for another environment"),
        ("QMIX", {"mixer": QMixer}, "mixer must be a torch module"),
        ("QMIX", {"gamma": 0.9}, "gamma"),
        ("VDN", {"mixer": QMixer(SPEC)}, "mixer"),
        ("QPLEX", {"mixer": QMixer(SPEC)}, "QPLEXMixer"),
        ("QTRAN", {"variant": "alternative"}, "'base', 'alt'"),
        ("WQMIX", {"alpha": 0}, "alpha must be a number above 0"),
        ("IAC", {"shared_experience": 1, "sharing": "all"}, "networks of their own"),
        ("MAPPO", {"reward": "mine"}, "'team', 'own'"),
    ],
)
def test_bad_arguments(kind, options, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        getattr(policies, f"{kind}Policy")(SPEC, **options)


def test_an_environment_in_place_of_its_spec():
    with pytest.raises(TypeError, match="team_spec"):
        QMIXPolicy(eventful())


def test_an_optimiser_that_misses_the_mixer():
    model, mixer = AgentNet(SPEC), QMixer(SPEC)
    with pytest.raises(ValueError, match="misses trainable parameters of the mixer"):
        QMIXPolicy(SPEC, model=model, mixer=mixer, optim=torch.optim.Adam(model.parameters()))
    whole = torch.optim.Adam([*model.parameters(), *mixer.parameters()])
    assert (
        QMIXPolicy(SPEC, model=model, mixer=mixer, optim=whole, lr_scheduler=StepLR(whole, 1)).optim is whole
    )
    with pytest.raises(ValueError, match="another optimiser"):
        QMIXPolicy(SPEC, lr_scheduler=StepLR(whole, 1))


@pytest.mark.compat
@pytest.mark.parametrize("kind", [QMIXPolicy, IPPOPolicy])
def test_a_policy_built_for_another_environment(kind):
    policy, owner = kind(OTHER_SPEC), kind(SPEC)
    before = weights_of(policy)
    with pytest.raises(ValueError, match="built for another environment"):
        filled(policy, eventful, 1)
    with pytest.raises(ValueError, match="built for another environment"):
        policy.update(4, filled(owner, eventful, 5))
    with pytest.raises(RuntimeError, match="same environment"):
        policy.load_state_dict(owner.state_dict())
    assert torch.equal(weights_of(policy), before)


@pytest.mark.compat
def test_a_collector_over_a_bare_pettingzoo_environment():
    # Tianshou 0.5's vector environments refuse it themselves, before a policy can.
    complaint = "not a Gymnasium environment" if GENERATION == 0 else r"TeamEnv\(env\)"
    with pytest.raises((TypeError, ValueError), match=complaint):
        filled(QMIXPolicy(OTHER_SPEC), lambda: Script(Episode([0])), 1)


@pytest.mark.compat
@pytest.mark.parametrize("kind", [QMIXPolicy, IPPOPolicy])
def test_a_nan_reward(kind):
    policy = kind(OTHER_SPEC)
    before = weights_of(policy)
    with pytest.raises(ValueError, match="reward"):
        filled(policy, lambda: script(Episode([float("nan")])), 1)
    buffer = filled(policy, lambda: script(Episode([1, 2])), 2)
    buffer.rew[1] = float("nan")
    with pytest.raises(ValueError, match="reward in row 1"):
        policy.update(4, buffer)
    assert torch.equal(weights_of(policy), before)


def test_a_mixer_with_a_stray_axis():
    class Stray(nn.Module):
        def forward(self, utilities, state):
            return utilities.sum(-1, keepdim=True)

    policy = QMIXPolicy(SPEC, mixer=Stray())
    with pytest.raises(ValueError, match="check_mixer"):
        policy.update(4, filled(policy, eventful, 5))


@pytest.mark.compat
def test_buffers_with_nothing_to_learn_from():
    with pytest.raises(ValueError, match="empty"):
        QMIXPolicy(SPEC).update(4, ReplayBuffer(10))
    with pytest.raises(ValueError, match="no actor-critic sampled"):
        IPPOPolicy(SPEC).update(0, filled(QMIXPolicy(SPEC), eventful, 5))


@pytest.mark.compat
def test_a_random_warm_up_or_greedy_steps_in_a_rollout():
    policy = IPPOPolicy(OTHER_SPEC)
    collector = collector_for(policy, lambda: script(Episode([1, 2])))
    collector.collect(n_step=2, random=True)
    collector.collect(n_step=2)
    with pytest.raises(ValueError, match="no actor-critic sampled"):
        policy.update(0, collector.buffer)
    with policy.greedy():
        buffer = filled(policy, lambda: script(Episode([1, 2])), 2)
    with pytest.raises(ValueError, match="no actor-critic sampled"):
        policy.update(0, buffer)


def test_a_network_that_is_set_after_the_optimiser_was_built():
    policy = QMIXPolicy(SPEC)
    policy.unused, policy.mixer = nn.Linear(1, 1), QMixer(SPEC)
    before = weights_of(policy)
    with pytest.raises(ValueError, match="holds the mixer, which"):
        policy.update(4, filled(policy, eventful, 5))
    assert torch.equal(weights_of(policy), before)


@pytest.mark.parametrize(
    ("forward", "complaint"),
    [
        (lambda obs: (obs["obs"][..., :1], None), "one value for each action"),
        (lambda obs: (obs["obs"], (obs["obs"], obs["obs"])), "one tensor"),
        (lambda obs: torch.ones(1) + obs, "dict of tensors"),
    ],
)
def test_a_model_that_breaks_the_contract(forward, complaint):
    class Own(nn.Linear):
        def forward(self, obs, memory):
            return forward(obs)

    with pytest.raises((TypeError, ValueError), match=complaint):
        filled(IPPOPolicy(SPEC, model=Own(1, 1)), eventful, 1)


def test_iac_says_when_its_agents_are_not_independent():
    with pytest.warns(UserWarning, match="not independent"):
        policies.IACPolicy(SPEC, model=AgentNet(SPEC))


def test_a_state_with_other_parts_loads_only_when_not_strict():
    policy, source = QMIXPolicy(SPEC), policies.VDNPolicy(SPEC)
    before = weights_of(policy)
    with pytest.raises(RuntimeError, match="only one of them has mixer"):
        policy.load_state_dict(source.state_dict())
    assert torch.equal(weights_of(policy), before)
    with pytest.warns(UserWarning, match="starts afresh"):
        policy.load_state_dict(source.state_dict(), strict=False)
    assert torch.equal(weights_of(policy.model), weights_of(source.model))


def test_a_state_from_a_newer_release():
    policy, state = QMIXPolicy(SPEC), QMIXPolicy(SPEC).state_dict()
    before, state["_extra_state"]["format"] = weights_of(policy), 2
    with pytest.raises(ValueError, match="Upgrade"):
        policy.load_state_dict(state)
    assert torch.equal(weights_of(policy), before)


@pytest.mark.compat
def test_trainer_settings_that_could_not_learn():
    off, on = QMIXPolicy(SPEC), IPPOPolicy(SPEC)
    sizes = {"max_epoch": 1, "step_per_epoch": 8, "episode_per_test": 1, "batch_size": 4}
    with pytest.raises(TypeError, match="Use onpolicy_trainer"):
        offpolicy_trainer(on, collector_for(on, eventful), None, step_per_collect=8, **sizes)
    with pytest.raises(ValueError, match="rounds to no update"):
        offpolicy_trainer(
            off, collector_for(off, eventful), None, step_per_collect=8, update_per_step=0.02, **sizes
        )
    with pytest.raises(ValueError, match="lose part of each rollout"):
        onpolicy_trainer(
            on, collector_for(on, eventful), None, step_per_collect=999, repeat_per_collect=1, **sizes
        )


@pytest.mark.compat
def test_a_stock_buffer_that_cannot_fit_is_refused_before_collecting():
    def make():
        return script(Episode([0]), actions=60_000)

    policy = QMIXPolicy(make().team_spec, model=AgentNet(make().team_spec, 1))
    collector = Collector(policy, DummyVectorEnv([make]), VectorReplayBuffer(10_000_000, 1))
    with pytest.raises(MemoryError, match=r"GB.*Lower the buffer size"):
        offpolicy_trainer(policy, collector, None, 1, 8, 8, 1, 4)


@pytest.mark.slow
def test_the_lower_layers_load_neither_tianshou_nor_numba():
    code = "import sys, tianshou_marl.env, tianshou_marl.net; print({'tianshou', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
