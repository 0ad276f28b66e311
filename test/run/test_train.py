import os
import random
from contextlib import ExitStack
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pytest
import torch
from scipy import stats

from test.run.teams import Drift, Narrow, Noisy, ScaledSum, logged_returns, small, tensorboard_returns
from test.tiers import represented
from tianshou_marl import evaluate, load_policy, train
from tianshou_marl.config._components import ALGORITHMS, Components
from tianshou_marl.config._run_config import RunConfig
from tianshou_marl.policy import DivergenceError
from tianshou_marl.run import Run
from tianshou_marl.trainer._state import RunState


def run_config(algorithm, env, **settings):
    settings.pop("quiet", None)
    return RunConfig.for_new_run(Components(algorithm, env), None, settings)


def advanced(algorithm, env, **settings):
    """A run's training alone, with no folder and no evaluation."""
    with ExitStack() as cleanup:
        training = RunState(run_config(algorithm, env, **settings), cleanup, 0.0)
        training.begin_episodes()
        while not training.is_complete:
            training.advance()
    return training


@pytest.mark.compat
@pytest.mark.parametrize("algorithm", represented(ALGORITHMS, "qmix", "masac", "mappo"))
def test_every_algorithm_updates_in_a_tiny_run_with_its_defaults(algorithm):
    training = advanced(algorithm, "two-step", steps=200)
    untrained = training.config.build_policy().model.state_dict()
    assert training.history.env_step == 200
    assert training.policy.updates == training.history.updates > 0
    assert "loss" in training.history.rows[-1]
    assert any((value != untrained[name]).any() for name, value in training.policy.model.state_dict().items())


@pytest.mark.compat
def test_the_folder(trained):
    names = {"config.yaml", "metrics.jsonl", "best.safetensors", "latest.safetensors", "curve.png"}
    assert set(os.listdir(trained)) == {*names, "tensorboard", "checkpoints", ".lock"}
    assert len(os.listdir(trained.path / "checkpoints")) == 2
    assert trained.finished and not trained.locked
    assert [row["env_step"] for row in trained.evaluations] == [0, 80, 160, 240]
    assert tensorboard_returns(trained) == logged_returns(trained)
    assert trained.weights("best").test_return == trained.best_return
    assert trained.weights("latest").env_step == 240
    assert trained.config["policy"]["is_double"] is True and "tianshou" in trained.config["versions"]
    assert imageio.imread(trained.path / "curve.png").shape[:2] == (400, 700)


def test_a_tiny_run_has_ten_evaluations_a_fresh_folder_and_plain_lines(capsys):
    Path("runs/vdn-matrix-seed0").mkdir(parents=True)
    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    run = train("vdn", "matrix", steps=50, test_episodes=1, threads=2, update_per_step=0.5)
    assert run.path == Path("runs/vdn-matrix-seed0-2")
    assert len(run.evaluations) > 10 and run.rows[-1]["env_step"] == 50 and "test_return" in run.rows[-1]
    printed, errors = capsys.readouterr()
    assert "step 50 of 50: return" in printed and "steps/s" in printed and "\r" not in printed + errors
    assert torch.get_num_threads() == 1
    assert before == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())


@pytest.mark.compat
@pytest.mark.parametrize("envs", [1, 3, 16])
def test_updates_do_not_depend_on_the_number_of_environments(envs):
    replay = small("vdn", envs=envs, warmup_steps=40, update_per_step=0.03)  # 0.6 for each collect
    assert advanced("vdn", "two-step", **replay).policy.updates == 6
    rollouts = small("ippo", envs=envs, step_per_collect=40, repeat_per_collect=1, batch_size=None)
    assert advanced("ippo", "two-step", **rollouts).policy.updates == 6


def test_schedules():
    settings = small("vdn", steps=200, evaluations=1, lr=0.1, lr_end_factor=0.5, eps_end=0.2, eps_steps=0.4)
    rows = {row["env_step"] - 20: row for row in advanced("vdn", "matrix", **settings).history.rows}
    assert [rows[step]["eps"] for step in (0, 40, 80, 180)] == pytest.approx([1, 0.6, 0.2, 0.2])
    assert [rows[step]["lr"] for step in (0, 100, 180)] == pytest.approx([0.1, 0.075, 0.055])


def test_restarts_do_not_starve_the_late_steps_of_long_episodes():
    reached, seeds = [], set()

    def watch(env):
        reached.append(env.step_number)
        seeds.add(env.seed)

    advanced(
        "vdn",
        lambda: Drift(45, watch),
        **small("vdn", steps=1000, envs=1, update_per_step=0, rebuild_envs=True),
    )
    assert len(seeds) == 3
    assert reached.count(44) >= 0.85 * reached.count(1)


def test_evaluation_is_seeded_apart_averages_metrics_and_ends_endless_episodes():
    seeds = []
    settings = small("vdn", steps=20, evaluations=1, test_time_limit=6, env_kwargs={"metrics": "height"})
    run = train("vdn", lambda: Drift(10**9, lambda env: seeds.append(env.seed)), **settings)
    assert [(row["test_height"], row["test_length"]) for row in run.evaluations] == [(7, 6), (7, 6)]
    before, training, after = set(seeds[:12]), set(seeds[12:32]), set(seeds[32:])
    assert len(before | training | after) == 6


def test_defaults_follow_the_episode_length_and_yield_to_alternatives():
    def policy(**settings):
        return run_config("vdn", "memory", **settings).to_dict()["policy"]

    assert policy()["discount_factor"] < policy(env_kwargs={"delay": 500})["discount_factor"]
    chosen = policy(policy={"estimation_step": 3, "target_update_freq": 50})
    assert chosen["td_lambda"] is None and chosen["tau"] is None


def test_settings_reach_the_networks_and_the_optimiser():
    settings = {
        "model.core": "lstm",
        "critic": {"hidden_size": 5},
        "optim": "SGD",
        "optim_kwargs.momentum": 0.5,
    }
    policy = run_config("mappo", "memory", lr="1e-2", **settings).build_policy()
    assert (policy.model.options["core"], policy.critic.hidden_size) == ("lstm", 5)
    assert policy.critic.branches[0].state_embedding is not None
    assert type(policy.optim) is torch.optim.SGD
    assert (policy.optim.defaults["lr"], policy.optim.defaults["momentum"]) == (0.01, 0.5)


def test_a_researchers_class_offers_its_arguments_and_keeps_its_own_defaults():
    policy = run_config("test.run.teams:Noisy", "memory", policy={"jitter": "0.3"}).build_policy()
    assert type(policy) is Noisy and (policy.jitter, policy.tau) == (0.3, 0.5)


def test_networks_of_the_users_own():
    own = {"model_class": Narrow, "mixer_class": "test.run.teams:ScaledSum"}
    run = train("qmix", "memory", **own, **small("qmix", steps=40, evaluations=1, mixer={"scale": 3}))
    policy = load_policy(run, **own)
    assert type(policy.model) is Narrow and type(policy.mixer) is ScaledSum
    assert policy.mixer.scale.item() == pytest.approx(3, abs=0.1)
    with pytest.raises(ValueError, match="--model_class"):
        load_policy(run)
    with pytest.raises(ValueError, match="own"):
        run.weights().agents()


def test_a_new_run_starts_from_anothers_weights(trained):
    settings = small("vdn", steps=2, evaluations=1, model={}, init_from=trained.path)
    started, source = train("vdn", "memory", **settings).weights().tensors, trained.weights().tensors
    for name in (name for name in source if name.startswith("model.")):
        assert torch.equal(started[name], source[name]) and torch.equal(
            started[f"target.{name}"], source[name]
        )
    with pytest.raises(ValueError, match="do not fit"):
        train("vdn", "two-step", **settings)


def test_divergence_leaves_a_usable_folder():
    with pytest.raises(DivergenceError, match=r"diverged after step.*max_q"):
        train("vdn", "memory", out="a", **small("vdn", policy={"max_q": 1e-9}))
    assert not Run("a").finished and not Run("a").locked and Path("a/curve.png").exists()
    assert evaluate("a", episodes=2).env_step == 0


@pytest.mark.compat
def test_evaluate_gives_the_interval_and_a_gif(trained):
    result = evaluate(trained, episodes=20, gif="play/team.gif")
    assert len(result.returns) == 20 and result.metrics == {"length": 5}
    assert result.interval == pytest.approx(stats.ttest_1samp(result.returns, 0).confidence_interval())
    assert result == evaluate(trained, episodes=20) != evaluate(trained, episodes=20, seed=1)
    assert len(imageio.imread("play/team.gif", index=None)) > 1


@pytest.mark.thorough
@pytest.mark.slow
def test_the_defaults_learn():
    run = train("qmix", "memory", steps=40_000, evaluations=4, quiet=True)
    assert run.evaluations[0]["test_return"] < 1
    assert evaluate(run, weights="latest").mean == 2


@pytest.mark.slow
@pytest.mark.parametrize("targets", represented([{"estimation_step": 1}, {}], {}))
def test_off_policy_targets_find_the_risky_path_of_the_two_step_game(targets):
    run = train("qmix", "two-step", steps=10_000, evaluations=2, policy=targets, quiet=True)
    assert run.final_return == 8


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"steps": 200, "warmup_steps": 200}, "none of the 200 steps for learning"),
        ({"env_kwargs": {"time_limt": 3}}, "Did you mean 'time_limit'"),
        ({"env_kwargs": {"dlay": 3}}, "Did you mean 'delay'"),
        ({"optim": "Adam", "optim_kwargs": {"weight_decy": 0.1}}, "Did you mean 'weight_decay'"),
    ],
)
def test_settings_that_are_refused_before_a_folder_is_made(settings, complaint, tmp_path):
    with pytest.raises((ValueError, TypeError), match=complaint):
        train("vdn", "memory", out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_all_of_the_users_own_code_is_asked_for_at_once_and_named_in_the_hint():
    with pytest.raises(ValueError, match="`--algorithm NAME` and `--env NAME`"):
        Components().completed_by({"algorithm": "mine:Policy", "env": "mine:make"}, "config.yaml")
    assert Components("qmix", "mine:make").flags() == ["--env", "mine:make"]
    assert Components("qmix", "rware:rware-tiny-2ag-v2").flags() == []
