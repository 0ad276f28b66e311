"""Every algorithm on another device: on CUDA with ``pytest -m gpu``, and always on a simulated one."""

from functools import partial

import numpy as np
import pytest
import torch
from tianshou.env import DummyVectorEnv

from test.devices.simulated import DEVICE
from test.run.teams import Drift, Noisy, outcome, signalling, small
from test.teams import ACTOR_CRITICS, ALGORITHMS, TAKE_ANY_ACTION, eventful, mixed, weights_of
from test.tiers import represented
from tianshou_marl import resume, train
from tianshou_marl.data import TeamCollector, TeamReplayBuffer
from tianshou_marl.data.collector._copies import load_snapshot, take_snapshot
from tianshou_marl.net import AgentNet
from tianshou_marl.spec import map_leaves

VARIANTS = {**ALGORITHMS, "seac": partial(ALGORITHMS["iac"], shared_experience=1.0)}
NAMES = [name for name in ALGORITHMS if "-" not in name]


def learns_from_rollouts(name):
    return name in (*ACTOR_CRITICS, "seac")


def build(name, device, make=eventful):
    """With all that keeps statistics, and with steps that do not magnify rounding."""
    torch.manual_seed(0)
    spec = make().team_spec
    model = AgentNet(
        spec, 8, encoder="pairwise", sharing="none" if name in ("iac", "seac", "happo") else "all"
    )
    replay = {"td_lambda": 0.6, "tau": 0.2, "sequence_length": 3, "burn_in": 2}
    options = {"value_normalization": True} if learns_from_rollouts(name) else replay
    optim = partial(torch.optim.SGD, lr=0.01)
    policy = VARIANTS[name](
        spec, model=model, device=device, optim=optim, return_normalization=True, **options
    )
    policy.set_eps(0.3)
    return policy


def collected(policy, make=eventful):
    buffer = TeamReplayBuffer(40, 2, seed=0)
    collector = TeamCollector(policy, DummyVectorEnv([make] * 2), buffer, exploration_noise=True)
    collector.reset()
    collector.collect(n_step=30)
    return buffer


def update(name, policy, buffer):
    return dict(
        policy.update(0, buffer, batch_size=3) if learns_from_rollouts(name) else policy.update(6, buffer)
    )


@pytest.mark.parametrize("name", represented(VARIANTS, "dqn", "wqmix", "qtran", "qplex", "mappo"))
def test_it_acts_and_learns_as_on_the_cpu(device, name, make=eventful):
    here, there = build(name, "cpu", make), build(name, device, make)
    buffers = collected(here, make), collected(there, make)
    np.testing.assert_allclose(buffers[0].act, buffers[1].act, rtol=0, atol=1e-5)
    first = weights_of(here)
    for _ in range(2):
        assert update(name, there, buffers[1]) == pytest.approx(update(name, here, buffers[0]), 1e-3, 1e-4)
    assert {each.device for each in there.parameters()} == {device}
    assert (weights_of(here) - first).abs().max() > 1e-3
    torch.testing.assert_close(weights_of(there).cpu(), weights_of(here), rtol=0, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", represented(TAKE_ANY_ACTION, "happo", "masac", "facmac"))
def test_it_does_so_with_mixed_actions(device, name):
    test_it_acts_and_learns_as_on_the_cpu(device, name, mixed)


@pytest.mark.parametrize(("name", "make"), [*((name, eventful) for name in VARIANTS), ("mappo", mixed)])
def test_a_step_is_one_transfer_each_way(counts, name, make):
    policy, obs = build(name, DEVICE, make), map_leaves(lambda leaf: np.stack([leaf] * 2), make().reset()[0])
    memory = policy.act(obs)[1]
    for steps in ([1, 1], [0, 2]):
        counts.clear()
        memory = policy.act({**obs, "step": np.reshape(steps, obs["step"].shape)}, memory)[1]
        assert (counts["up"], counts["down"]) == (1, 1)
        assert memory["h"].device == DEVICE


@pytest.mark.parametrize("name", NAMES)
def test_an_update_makes_few_transfers(counts, name):
    policy = build(name, DEVICE)
    buffer = collected(policy)
    for key, count in policy.named_buffers():
        if key.endswith("batches"):  # past the first batches, each of which moves the moments
            count.fill_(21)
    counts.clear()
    policy.update(0 if learns_from_rollouts(name) else 6, buffer)
    most = 20 if name in ("iac", "happo") else 10  # Each agent's own networks look at who is alive.
    assert 0 < counts["up"] <= most and 0 < counts["down"] <= most


def test_the_copy_that_acts_gets_all_its_weights_in_one_transfer_each_way(counts):
    policy, acting = build("qmix", DEVICE), build("qmix", DEVICE)
    with torch.no_grad():
        for parameter in policy.mixer.parameters():
            parameter.add_(1)
    counts.clear()
    load_snapshot(acting, take_snapshot(policy))
    assert (counts["up"], counts["down"]) == (1, 1)
    assert torch.equal(weights_of(acting.mixer).cpu(), weights_of(policy.mixer).cpu())


@pytest.mark.slow
@pytest.mark.parametrize("name", represented(NAMES, "vdn", "mappo"))
def test_a_stopped_run_ends_as_an_undisturbed_one(device, name, tmp_path):
    if device.type != "cuda" and name not in ("vdn", "wqmix", "mappo", "happo", "masac"):
        pytest.skip("The simulated device is slow, and the others save the same kinds of state as these.")
    settings = small(name, device=str(device), steps=80, evaluations=1)
    algorithm = Noisy if name == "vdn" else name  # which draws from the device's own generator
    whole = train(algorithm, Drift, out=tmp_path / "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        train(algorithm, signalling(after=51), out=tmp_path / "stopped", **settings)
    assert outcome(resume(tmp_path / "stopped", env=Drift, algorithm=algorithm, quiet=True)) == outcome(whole)
