"""Our policies among the installed Tianshou's own parts, and each of its traps."""

import numpy as np
import pytest
import tianshou
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tianshou.data import (
    AsyncCollector,
    Batch,
    Collector,
    PrioritizedVectorReplayBuffer,
    ReplayBuffer,
    VectorReplayBuffer,
)
from tianshou.env import DummyVectorEnv, ShmemVectorEnv, SubprocVectorEnv
from tianshou.utils import TensorboardLogger
from torch.optim.lr_scheduler import LinearLR, ReduceLROnPlateau, StepLR
from torch.utils.tensorboard import SummaryWriter

from test.teams import (
    ACTOR_CRITICS,
    ALGORITHMS,
    ONE_OF_EACH_LEARNER,
    WITH_EACH_KIND_OF_ACTION,
    collector_for,
    eventful,
    filled,
    weights_of,
)
from test.tiers import represented
from tianshou_marl._compat._version import GENERATION
from tianshou_marl.policy import IPPOPolicy, QMIXPolicy
from tianshou_marl.trainer import offpolicy_trainer, onpolicy_trainer

pytestmark = pytest.mark.compat

SPEC = eventful().team_spec
QUIET = {"verbose": False, "show_progress": False}
SHORT = {"max_epoch": 2, "step_per_epoch": 20, "step_per_collect": 10, "episode_per_test": 2, "batch_size": 4}


def collectors(policy, buffer=None, make=eventful):
    buffer = VectorReplayBuffer(100, 2) if buffer is None else buffer
    train = Collector(policy, DummyVectorEnv([make] * 2), buffer, exploration_noise=True)
    return train, Collector(policy, DummyVectorEnv([make] * 2), VectorReplayBuffer(40, 2))


def test_it_is_the_installed_versions_own_kind_of_policy():
    off, on = QMIXPolicy(SPEC), IPPOPolicy(SPEC)
    if GENERATION < 2:
        assert isinstance(off, tianshou.policy.BasePolicy)
        assert isinstance(on, tianshou.policy.BasePolicy)
    else:
        base = tianshou.algorithm.algorithm_base
        assert isinstance(off, base.Policy) and isinstance(off, base.OffPolicyAlgorithm)
        assert isinstance(on, base.Policy) and isinstance(on, base.OnPolicyAlgorithm)


@pytest.mark.parametrize(("name", "make"), represented(WITH_EACH_KIND_OF_ACTION, *ONE_OF_EACH_LEARNER))
def test_our_trainers_give_the_classic_result_and_log(name, make, tmp_path):
    policy = ALGORITHMS[name](make().team_spec)
    logger = TensorboardLogger(SummaryWriter(tmp_path), update_interval=1)
    if name in ACTOR_CRITICS:
        result = onpolicy_trainer(
            policy, *collectors(policy, make=make), repeat_per_collect=2, logger=logger, **SHORT, **QUIET
        )
    else:
        result = offpolicy_trainer(
            policy, *collectors(policy, make=make), update_per_step=0.1, logger=logger, **SHORT, **QUIET
        )
    assert (policy.updates, result["train_step"], result["test_episode"]) == (4, 40, 6)
    assert set(result) == {
        *("duration", "best_reward", "best_result", "test_step", "test_episode", "test_time", "test_speed"),
        *("train_step", "train_episode", "train_time/collector", "train_time/model", "train_speed"),
    }
    logger.writer.close()
    tags = EventAccumulator(str(tmp_path)).Reload().Tags()["scalars"]
    assert {"loss", "grad_norm"} <= {tag.split("/")[-1] for tag in tags if tag.startswith("update/")}


def test_the_callbacks_are_called_and_stop_fn_stops():
    policy, calls = QMIXPolicy(SPEC), []
    callbacks = {
        name: lambda *args, name=name: calls.append(name) for name in ("train_fn", "test_fn", "save_best_fn")
    }
    options = {"update_per_step": 0.1, "test_in_train": False, **SHORT, **QUIET}
    result = offpolicy_trainer(
        policy, *collectors(policy), stop_fn=lambda reward: True, **callbacks, **options
    )
    assert set(calls) == set(callbacks)
    assert result["train_step"] == 20
    assert "best_reward" not in offpolicy_trainer(policy, collectors(policy)[0], None, **callbacks, **options)


def test_the_stock_trainer_calls_a_subclasss_hooks_in_order():
    calls = []

    class Hooked(QMIXPolicy):
        def exploration_noise(self, act, batch):
            calls.append("noise")
            return super().exploration_noise(act, batch)

        def process_fn(self, batch, buffer, indices):
            calls.append("process_fn")
            return super().process_fn(batch, buffer, indices)

        def learn(self, batch, **kwargs):
            calls.append(("learn", self.model.training, self.target.training))
            return {**super().learn(batch), "mine": 1.0}

        def post_process_fn(self, batch, buffer, indices):
            calls.append("post_process_fn")
            super().post_process_fn(batch, buffer, indices)

    policy = Hooked(SPEC, lr=0.5, lr_scheduler=lambda optim: StepLR(optim, 1, 0.5))
    train, test = collectors(policy, PrioritizedVectorReplayBuffer(100, 2, alpha=0.6, beta=0.4))
    if GENERATION == 2:
        params = tianshou.trainer.OffPolicyTrainerParams(
            training_collector=train,
            max_epochs=1,
            epoch_num_steps=4,
            collection_step_num_env_steps=2,
            update_step_num_gradient_steps_per_sample=0.5,
            batch_size=4,
            **QUIET,
        )
        policy.run_training(params)
    else:
        sizes = {**SHORT, "max_epoch": 1, "step_per_epoch": 4, "step_per_collect": 2, "update_per_step": 0.5}
        tianshou.trainer.OffpolicyTrainer(
            policy, train_collector=train, test_collector=test, **sizes, **QUIET
        ).run()
    assert calls == ["noise", "process_fn", ("learn", True, False), "post_process_fn"] * 2
    assert policy.optim.param_groups[0]["lr"] == 0.125


def test_forward_takes_tianshous_input_and_refuses_its_model_keyword():
    policy = QMIXPolicy(SPEC)
    batch = filled(policy, eventful, 2)[np.arange(2)]
    assert torch.equal(policy(batch, input="obs_next").logits, policy(Batch(obs=batch.obs_next)).logits)
    with pytest.raises(TypeError, match=r"policy\.target"):
        policy(batch, model="model_old")


@pytest.mark.parametrize(
    ("scheduler", "rate"),
    [(LinearLR, 0.6), (lambda optim: ReduceLROnPlateau(optim, patience=0, threshold=0.99), 0.1)],
)
def test_schedulers_given_as_a_class_or_watching_the_loss(scheduler, rate):
    policy = QMIXPolicy(SPEC, lr=1e-5, lr_scheduler=scheduler)
    buffer = filled(policy, eventful, 5)
    for _ in range(2):
        policy.update(4, buffer)
    assert policy.optim.param_groups[0]["lr"] == pytest.approx(1e-5 * rate)


def test_update_takes_its_arguments_in_any_versions_order():
    policy = QMIXPolicy(SPEC)
    buffer = filled(policy, eventful, 10)
    results = [
        policy.update(4, buffer),
        policy.update(buffer, 4),
        policy.update(buffer=buffer, sample_size=4),
    ]
    assert all(result["loss"] > 0 for result in results)
    assert policy.updates == 3


@pytest.mark.parametrize("kind", [SubprocVectorEnv, ShmemVectorEnv])
def test_worker_processes_give_the_same_update(kind):
    def learned(kind):
        torch.manual_seed(0)
        policy = QMIXPolicy(SPEC)
        policy.set_eps(0.5)
        collector = collector_for(policy, eventful, VectorReplayBuffer(60, 2), envs=2, kind=kind)
        collector.collect(n_step=30)
        collector.env.close()
        policy.update(8, collector.buffer)
        return weights_of(policy)

    if kind is ShmemVectorEnv and GENERATION == 1:
        with pytest.raises(ValueError, match=r"ShmemVectorEnv.*use SubprocVectorEnv"):
            learned(kind)
    else:
        assert torch.equal(learned(kind), learned(DummyVectorEnv))


def test_memory_is_dropped_at_an_episodes_start_whatever_the_collector_passes():
    policy = QMIXPolicy(SPEC)
    batch = filled(policy, eventful, 2)[np.arange(2)]
    stale = policy(batch, Batch(h=torch.ones(2, 3, 64)))
    assert isinstance(stale.state, Batch)
    assert not stale.logits.requires_grad
    assert torch.isclose(stale.logits, policy(batch).logits).flatten(1).all(1).tolist() == [True, False]


@pytest.mark.filterwarnings("ignore:Using async setting")
def test_the_async_collector():
    policy = QMIXPolicy(SPEC)
    collector = AsyncCollector(policy, DummyVectorEnv([eventful] * 2, wait_num=1), VectorReplayBuffer(60, 2))
    collector.reset()
    if GENERATION == 0:
        collector.collect(n_step=20)
        assert policy.update(4, collector.buffer)["loss"] > 0
    else:  # a documented limit: it has no room for one action per agent
        with pytest.raises(ValueError, match=r"broadcast|shape"):
            collector.collect(n_step=20)


def test_exploration_does_not_depend_on_train_mode_and_each_agent_has_its_own_coin():
    policy = QMIXPolicy(SPEC).eval()
    policy.set_eps(0.6)
    batch = Batch(obs=Batch(mask=np.ones((5000, 3, 3), dtype=bool)))
    moved = policy.exploration_noise(np.zeros((5000, 3), dtype=int), batch) != 0
    assert moved.mean() == pytest.approx(0.4, abs=0.02)
    assert moved.all(1).mean() == pytest.approx(0.4**3, abs=0.02)


def test_deterministic_eval_is_greedy_only_when_the_trainer_tests():
    class Watched(IPPOPolicy):
        def forward(self, batch, state=None, **kwargs):
            result = super().forward(batch, state)
            greedy[phase[-1]].append(np.array_equal(result.act, result.logits.argmax(-1)))
            return result

    greedy, phase = {"train": [], "test": []}, []
    policy = Watched(SPEC, deterministic_eval=True)
    marks = {"train_fn": lambda *_: phase.append("train"), "test_fn": lambda *_: phase.append("test")}
    onpolicy_trainer(policy, *collectors(policy), repeat_per_collect=1, **marks, **SHORT, **QUIET)
    assert all(greedy["test"])
    assert not all(greedy["train"])


def test_random_collection_cannot_break_a_mask_unnoticed():
    collector = collector_for(QMIXPolicy(SPEC), eventful)
    with pytest.raises(ValueError, match=r"set_eps\(1"):
        collector.collect(n_step=100, random=True)


def test_a_buffer_without_next_observations_is_refused():
    policy = QMIXPolicy(SPEC)
    with pytest.raises(ValueError, match="ignore_obs_next"):
        policy.update(4, filled(policy, eventful, 5, ReplayBuffer(20, ignore_obs_next=True)))


def test_a_prioritised_buffers_stale_rows_are_never_trained_on():
    policy = QMIXPolicy(SPEC)
    collector = collector_for(policy, eventful, PrioritizedVectorReplayBuffer(60, 1, alpha=0.6, beta=0.4))
    collector.collect(n_step=50)
    collector.reset()
    collector.collect(n_step=3)
    if GENERATION == 2:
        assert policy.update(32, collector.buffer)["loss"] > 0
    else:
        with pytest.raises(ValueError, match="make a new buffer"):
            policy.update(32, collector.buffer)
