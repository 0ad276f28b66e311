"""What every algorithm must do. A new one joins by adding its name to `test.teams`."""

import copy
import io
import math
import pickle

import numpy as np
import pytest
import torch
from tianshou.data import PrioritizedReplayBuffer
from torch.optim.lr_scheduler import StepLR

from test.teams import (
    ACTOR_CRITICS,
    ALGORITHMS,
    FROM_REPLAY,
    ONE_OF_EACH_LEARNER,
    Q_LEARNERS,
    WITH_EACH_KIND_OF_ACTION,
    Episode,
    eventful,
    filled,
    mixed,
    processed,
    script,
    weights_of,
)
from test.tiers import represented
from tianshou_marl.net import AgentNet
from tianshou_marl.policy import DivergenceError

SPEC = eventful().team_spec
every_algorithm = pytest.mark.parametrize("name", ALGORITHMS)
every_replay_learner = pytest.mark.parametrize("name", FROM_REPLAY)
every_kind_of_action = pytest.mark.parametrize(("name", "make"), WITH_EACH_KIND_OF_ACTION)
# For what a learner does alike for all its algorithms.
each_learner = pytest.mark.parametrize("name", represented(ALGORITHMS, "wqmix", "masac", "mappo"))
each_learner_and_kind_of_action = pytest.mark.parametrize(
    ("name", "make"), represented(WITH_EACH_KIND_OF_ACTION, *ONE_OF_EACH_LEARNER)
)


def started(name, seed=0, buffer=None, net=None, make=eventful, **options):
    spec = SPEC if make is eventful else make().team_spec
    torch.manual_seed(seed)
    if net is not None:
        options["model"] = AgentNet(
            spec, 16, **{"sharing": "none" if name in ("iac", "happo") else "all", **net}
        )
    policy = ALGORITHMS[name](spec, **options)
    policy.set_eps(0.5)
    return policy, filled(policy, make, 15, buffer)


def after_updates(policy, buffer, count=2):
    for _ in range(count):
        metrics = policy.update(sample_size=6, buffer=buffer)
        assert all(isinstance(value, float) and math.isfinite(value) for value in metrics.values())
    return weights_of(policy.model)


def assert_every_network_learns(policy, buffer):
    before = {
        key: weights_of(net)
        for key, net in policy.named_children()
        if key != "target" and list(net.parameters())
    }
    after_updates(policy, buffer)
    assert all(not torch.equal(weights_of(getattr(policy, key)), weights) for key, weights in before.items())


@pytest.mark.compat
@every_kind_of_action
def test_every_network_learns(name, make):
    assert_every_network_learns(*started(name, make=make))


@every_replay_learner
def test_every_network_learns_without_target_networks(name):
    assert_every_network_learns(*started(name, target_update_freq=0))


@every_algorithm
def test_masks_bind_acting_and_exploring(name):
    policy, buffer = started(name)
    batch = buffer[np.tile(np.arange(15), 40)]
    for eps in (0, 1):
        policy.set_eps(eps)
        result = policy(batch)
        act = policy.exploration_noise(result.act, batch)
        assert result.logits.shape == (600, 3, 3)
        assert np.take_along_axis(batch.obs.mask, act[..., None], -1).all()
    taken = np.eye(3, dtype=bool)[act].reshape(40, 15, 3, 3).any(0)
    assert (taken == buffer.obs.mask[:15]).all()


@every_algorithm
def test_a_masked_action_does_not_enter_the_loss(name):
    def make():
        return script(
            Episode([1, 2, 3], True, {(t, i): [1, 1, 0] for t in range(4) for i in range(2)}), actions=3
        )

    policy = ALGORITHMS[name](make().team_spec)
    buffer, twin = filled(policy, make, 3), copy.deepcopy(policy)
    for key, parameter in twin.named_parameters():
        if "model." in key and key.endswith(".head.bias"):
            parameter.data[2] = 500
    losses = [each.learn(processed(each, buffer, range(3)))["loss"] for each in (policy, twin)]
    assert losses[0] == pytest.approx(losses[1])


@every_kind_of_action
def test_what_the_dead_see_and_do_does_not_matter(name, make):
    policy, buffer = started(name, make=make)
    twin, haunted = copy.deepcopy(policy), copy.deepcopy(buffer)
    dead = ~buffer.obs.alive
    assert dead[:15].any()
    haunted.obs.obs[dead], haunted.act[dead] = 7, 2
    torch.testing.assert_close(after_updates(twin, haunted), after_updates(policy, buffer))


@each_learner
def test_a_seed_fixes_the_run(name):
    first, again, other = (after_updates(*started(name, seed)) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.compat
@pytest.mark.parametrize(
    ("name", "make"),
    represented(
        WITH_EACH_KIND_OF_ACTION,
        *ONE_OF_EACH_LEARNER,
        ("qtran", eventful),
        ("matd3", eventful),
        ("happo", mixed),
    ),
)
def test_after_loading_the_next_updates_are_identical(name, make):
    options = {"lr_scheduler": lambda optim: StepLR(optim, 2, 0.5)}
    if name in FROM_REPLAY:
        options.update(target_update_freq=2, reward_normalization=True, sequence_length=3)
    policy, buffer = started(name, make=make, **options)
    after_updates(policy, buffer, 3)
    torch.save(policy.state_dict(), file := io.BytesIO())
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    expected = after_updates(policy, buffer, 3)
    for seed in (1, 2):  # the same dict loads twice
        torch.manual_seed(seed)
        restored = ALGORITHMS[name](policy.spec, **options)
        restored.load_state_dict(state)
        assert torch.equal(after_updates(restored, buffer, 3), expected)


@pytest.mark.compat
@each_learner_and_kind_of_action
def test_copies_and_pickles_learn_on_their_own(name, make):
    policy, buffer = started(name, make=make)
    after_updates(policy, buffer, 1)
    copies = [copy.deepcopy(policy), pickle.loads(pickle.dumps(policy))]
    expected = after_updates(policy, buffer)
    assert all(torch.equal(after_updates(each, buffer), expected) for each in copies)


@every_algorithm
@pytest.mark.parametrize("poison", [float("nan"), 1e12])
def test_the_guard_stops_before_the_step(name, poison):
    policy, buffer = started(
        name, net={"core": "mlp"}, **({"sequence_length": 8} if name in FROM_REPLAY else {})
    )
    before = weights_of(policy)
    buffer.obs.obs[1, 0] = poison
    with pytest.raises(DivergenceError, match="not applied"):
        policy.learn(processed(policy, buffer, range(15)))
    assert torch.equal(weights_of(policy), before)


@every_algorithm
def test_a_team_of_one(name):
    def make():
        return script(Episode([1, 2]), agents=1)

    if name.startswith("qtran"):
        with pytest.raises(ValueError, match="DQNPolicy"):
            ALGORITHMS[name](make().team_spec)
        return
    policy = ALGORITHMS[name](make().team_spec)
    before = weights_of(policy.model)
    assert not torch.equal(after_updates(policy, filled(policy, make, 4)), before)


@each_learner
@pytest.mark.parametrize("net", [{"core": "lstm", "dueling": True}, {"core": "mlp", "sharing": "none"}])
def test_other_networks(name, net):
    policy, buffer = started(name, net=net)
    before = weights_of(policy.model)
    assert not torch.equal(after_updates(policy, buffer), before)


SHARED_OPTIONS = [
    {"discount_factor": 0.5},
    {"max_grad_norm": 1e-3},
    {"lr_scheduler": lambda optim: StepLR(optim, 1, 0.1)},
]
REPLAY_OPTIONS = [
    {"estimation_step": 3},
    {"td_lambda": 0.7},
    {"tau": 0.5},
    {"target_update_freq": 0},
    {"sequence_length": 2},
    {"burn_in": 0},
    {"reward_normalization": True},
    {"combined_replay": 2},
]
Q_OPTIONS = [{"is_double": False}, {"free_bootstrap": True}, {"clip_loss_grad": True}, {"value_penalty": 0.5}]
CRITIC_OPTIONS = [{"actor_lr": 0.01}, {"actor_update_freq": 3}]
ACTOR_OPTIONS = [{"reward": "own"}, {"gae_lambda": 0.2}, {"vf_coef": 5.0}, {"ent_coef": 1.0}]


def options_of(name):
    if name in ACTOR_CRITICS:
        return ACTOR_OPTIONS
    return REPLAY_OPTIONS + (Q_OPTIONS if name in Q_LEARNERS else CRITIC_OPTIONS)


@each_learner
def test_every_option_changes_what_is_learned(name):
    _, buffer = started(name)
    # Agent 1 holds a different action at each of these steps, so the free choice cannot always agree.
    buffer.obs.mask[[1, 2, 12], 1] = np.eye(3, dtype=bool)
    buffer.act[[1, 2, 12], 1] = range(3)
    base = {
        "optim": lambda p: torch.optim.SGD(p, lr=0.1),
        **({"sequence_length": 4} if name in FROM_REPLAY else {}),
    }

    def learned(options):
        torch.manual_seed(0)
        return after_updates(ALGORITHMS[name](SPEC, **base | options), buffer, 3)

    plain = learned({})
    for options in SHARED_OPTIONS + options_of(name):
        assert not torch.equal(learned(options), plain), options


@every_replay_learner
def test_all_options_combine_with_prioritised_replay(name):
    options = {
        key: value
        for each in options_of(name)[1:]
        for key, value in each.items()
        if key != "target_update_freq"
    }
    policy, buffer = started(name, buffer=PrioritizedReplayBuffer(20, 0.6, 0.4), **options | {"burn_in": 2})
    after_updates(policy, buffer)
    assert len(set(buffer.weight[np.arange(15)])) > 2


@every_replay_learner
def test_hard_and_soft_target_updates(name):
    def gap(policy):
        return torch.cat(
            [weights_of(getattr(policy, key)) - weights_of(net) for key, net in policy.target.items()]
        )

    policy, buffer = started(name, target_update_freq=3)
    initial = weights_of(policy.target)
    after_updates(policy, buffer, 2)
    assert torch.equal(weights_of(policy.target), initial)
    after_updates(policy, buffer, 1)
    assert not gap(policy).any()

    policy, buffer = started(name, tau=0.25)
    after_updates(policy, buffer, 1)
    torch.testing.assert_close(3 * (weights_of(policy.target) - initial), gap(policy))
    policy.sync_weight()
    assert not gap(policy).any()


@pytest.mark.parametrize("name", ["vdn", "qmix", "wqmix", "qplex"])
def test_the_agents_own_choices_maximise_the_joint_q(name):
    joint_actions = np.indices((3, 3, 3)).reshape(3, -1).T
    for seed in range(4):
        policy, buffer = started(name, seed)
        obs = buffer[5].obs
        allowed = joint_actions[obs.mask[np.arange(3), joint_actions].all(1)]
        best = allowed[policy.joint_q(obs, allowed).argmax()]
        assert best.tolist() == policy.compute_action(obs).tolist()


@pytest.mark.parametrize("name", Q_LEARNERS)
def test_a_q_learner_names_the_algorithms_for_continuous_actions(name):
    with pytest.raises(ValueError, match=r"are continuous\. Use masac.*facmac.*mappo"):
        ALGORITHMS[name](mixed().team_spec)
