import re
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

from test.run.teams import Drift
from test.run.test_train import advanced, run_config
from test.tiers import represented
from tianshou_marl import load_policy, train
from tianshou_marl.cli import main
from tianshou_marl.config._components import ALGORITHMS, Components
from tianshou_marl.config._run_config import RunConfig
from tianshou_marl.net import QMixer
from tianshou_marl.policy import MuonAdam, QMIXPolicy, VDNPolicy
from tianshou_marl.trainer._weights import start_from

Q_LEARNERS = ["dqn", "vdn", "qmix", "qtran", "wqmix", "qplex"]
COVERED = {"pymarl": Q_LEARNERS, "pymarl2": Q_LEARNERS, "epymarl": ALGORITHMS}
QUICK = {"envs": 4, "evaluations": 1, "test_episodes": 4, "quiet": True}


@pytest.mark.parametrize(
    ("preset", "name"),
    represented(
        [(preset, name) for preset in COVERED for name in COVERED[preset]],
        *[("pymarl", "qtran"), ("pymarl", "qmix"), ("pymarl2", "qplex"), ("pymarl2", "wqmix")],
        *[("epymarl", "vdn"), ("epymarl", "maddpg"), ("epymarl", "iac"), ("epymarl", "mappo")],
    ),
)
@pytest.mark.filterwarnings("error:These agents")
def test_every_preset_trains(preset, name):
    assert advanced(name, "two-step", preset=preset, steps=40).policy.updates > 0


def test_pymarl_counts_in_episodes_and_takes_nothing_from_our_defaults():
    made = run_config("qmix", "predator-prey", preset="pymarl")
    config, policy = made.to_dict(), made.build_policy()
    counts = [config[key] for key in ("step_per_collect", "update_per_step", "warmup_steps")]
    assert counts == [200, 1 / 200, 6400] and config["policy"]["sequence_length"] == 200
    assert type(policy.optim) is torch.optim.RMSprop and policy.optim.defaults["eps"] == 1e-5
    assert (policy.tau, policy.reward_moments) == (None, None)
    assert config["model"] == {**config["model"], "encoder": None, "dueling": False, "use_last_action": True}


def test_pymarl2_updates_once_for_eight_episodes():
    assert advanced("vdn", "two-step", preset="pymarl2", steps=160, warmup_steps=0).policy.updates == 10


def test_a_setting_overrides_the_preset_and_an_endless_episode_counts_as_100_steps():
    config = run_config("vdn", lambda: Drift(10**9), preset="pymarl", lr=0.1, policy={"tau": 0.1}).to_dict()
    assert (config["lr"], config["policy"]["target_update_freq"], config["step_per_collect"]) == (
        0.1,
        None,
        100,
    )


def test_a_preset_can_shape_the_critic():
    policy = run_config("mappo", "memory", preset="epymarl").build_policy()
    assert policy.model.recurrent and not policy.critic.recurrent and policy.critic.hidden_size == 128


@pytest.mark.parametrize(
    ("name", "preset", "complaint"),
    [("mappo", "pymarl", "subclasses of QLearner"), ("vdn", "../x", "'pymarl2'")],
)
def test_a_preset_that_does_not_apply_is_refused(name, preset, complaint):
    with pytest.raises(ValueError, match=complaint):
        run_config(name, "memory", preset=preset)


def test_a_longer_run_makes_more_updates_but_fewer_for_each_step():
    short, long = (
        run_config("qmix", "memory", steps=steps).learning.update_per_step for steps in (10**5, 10**7)
    )
    assert short / 100 < long < short


def test_a_long_run_of_short_episodes_gets_a_wider_network_unless_it_starts_from_weights(trained):
    def width(env, steps, **settings):
        return run_config("qmix", env, steps=steps, **settings).build_policy().model.hidden_size

    assert [width("memory", steps) for steps in (150_000, 150_001)] == [64, 128]
    assert width("predator-prey", 10**6) == 64
    assert width("memory", 10**6, init_from=trained.path) == trained.config["model"]["hidden_size"] != 128


@pytest.mark.parametrize("algorithm", ["qmix", "wqmix"])
def test_short_episodes_get_a_wider_mixer(algorithm):
    def widths(env):
        config = run_config(algorithm, env)
        return config.value("mixer.embed_size"), config.value("mixer.hypernet_size")

    assert widths("memory") == (64, 128)
    assert widths("predator-prey") == (32, 64)


@pytest.mark.filterwarnings("error:.*afresh")
def test_a_mixer_keeps_its_widths_and_weights_where_the_defaults_differ():
    first = train("qmix", "memory", steps=40, mixer={"embed_size": 6, "hypernet_size": 10}, **QUICK)
    second = train("qmix", "memory", init_from=first.path, steps=40, lr=0.0, **QUICK)
    before, after = (load_policy(run, weights="best").mixer.parameters() for run in (first, second))
    assert all(torch.equal(*pair) for pair in zip(before, after, strict=True))
    assert (
        run_config("qmix", "memory", init_from=first.path, mixer={"embed_size": 8}).value("mixer.embed_size")
        == 8
    )


class Bounded(QMixer):
    """It counts on the constructor's widths."""

    def __init__(self, spec, **kwargs):
        super().__init__(spec, **kwargs)
        self.b1 = nn.Sequential(nn.Linear(self.state_size, 32), nn.Tanh())


class Heads(QMixer):
    def __init__(self, spec, embed_size: int = 8, **kwargs):
        super().__init__(spec, embed_size=2 * embed_size, **kwargs)


class BuildsItsMixer(QMIXPolicy):
    def __init__(self, spec, mixer: nn.Module | None = None, **kwargs):
        super().__init__(spec, mixer=Heads(spec) if mixer is None else mixer, **kwargs)


@pytest.mark.parametrize(
    ("algorithm", "mixer", "given"),
    [("qmix", Bounded, Bounded), ("qmix", Heads, Heads), (BuildsItsMixer, Heads, None)],
)
@pytest.mark.filterwarnings("error:.*afresh")
def test_a_mixer_of_the_users_own_has_its_own_widths(algorithm, mixer, given):
    first = train(algorithm, "memory", mixer_class=given, steps=40, **QUICK)
    config = RunConfig.for_new_run(
        Components(algorithm, "memory", mixer_class=given), None, {"init_from": first.path}
    )
    built = config.build_policy()
    assert type(built.mixer) is mixer and built.mixer.w2[0].out_features == 64
    start_from(built, first.weights(), "the first run")


def test_a_large_team_weighs_its_spoiled_joint_actions_less():
    def alpha(n_agents):
        code = Components("wqmix", "predator-prey")
        config = RunConfig.for_new_run(code, None, {"env_kwargs": {"n_agents": n_agents}})
        return config.build_policy().alpha

    assert (alpha(4), alpha(5)) == (0.1, 0.03)


def test_qplex_has_a_smaller_margin_in_a_large_team_and_its_defaults_give_way():
    def policy(n_agents, **settings):
        code, given = Components("qplex", "predator-prey"), {"env_kwargs": {"n_agents": n_agents}, **settings}
        return RunConfig.for_new_run(code, None, given).build_policy()

    assert (policy(4).mixer.margin, policy(5).mixer.margin) == (1, 0.1)
    assert (policy(4).discount_factor, policy(5).discount_factor) == (0.97, 0.95)
    assert (
        policy(5, policy={"estimation_step": 3}, model={"core": "mlp"}, mixer={"margin": 2}).mixer.margin == 2
    )


@pytest.mark.parametrize(
    ("env", "env_kwargs", "joint", "weight_gap"),
    [
        ("predator-prey", {"n_agents": 4}, "AdditiveJointQNet", 0.1),
        ("predator-prey", {"n_agents": 5}, "JointQNet", 0.01),
        ("matrix", {}, "JointQNet", 0.01),
    ],
)
def test_qtran_is_additive_only_in_a_small_team_with_long_episodes(env, env_kwargs, joint, weight_gap):
    policy = RunConfig.for_new_run(Components("qtran", env), None, {"env_kwargs": env_kwargs}).build_policy()
    assert (type(policy.joint).__name__, policy.weight_gap) == (joint, weight_gap)
    assert policy.exact_value == (joint == "AdditiveJointQNet")


def test_the_default_weight_decay_belongs_to_the_default_optimiser():
    def optimiser(**settings):
        return run_config("qmix", "memory", **settings).build_policy().optim

    assert type(optimiser()) is MuonAdam and optimiser().defaults["weight_decay"] > 0
    assert optimiser(optim_kwargs={"weight_decay": 0}).defaults["weight_decay"] == 0
    assert (
        optimiser(optim="Adam").defaults["weight_decay"]
        == optimiser(optim=None).defaults["weight_decay"]
        == 0
    )


def test_a_run_does_not_take_up_a_default_that_came_after_it(trained):
    config = Path(shutil.copytree(trained, "old")) / "config.yaml"
    assert load_policy("old").discount_factor == 0.9
    config.write_text(re.sub(r" *discount_factor: .*\n", "", config.read_text()))
    assert load_policy("old").discount_factor == 0.99


def test_flags_withdraw_from_a_file_as_they_do_from_a_preset(trained):
    def config(**settings):
        return RunConfig.for_new_run(Components(), trained.path / "config.yaml", settings).to_dict()

    assert config(optim="MuonAdam")["optim_kwargs"] and "optim_kwargs" not in config(optim="Adam")
    assert config(policy={"estimation_step": 3})["policy"]["td_lambda"] is None
    with pytest.raises(ValueError, match="another preset would change nothing"):
        config(preset="pymarl")


def test_a_subclass_that_declares_an_alternative_withdraws_the_default():
    class Classic(VDNPolicy):
        def __init__(self, spec, estimation_step: int = 3, target_update_freq: int = 50, **kwargs):
            super().__init__(
                spec, estimation_step=estimation_step, target_update_freq=target_update_freq, **kwargs
            )

    assert run_config(Classic, "memory").build_policy().target_update_freq == 50


def test_the_help_shows_the_values_for_the_named_run(capsys):
    main(["train", "qmix", "memory", "--steps", "1000", "--help"])
    assert re.search(r"default: 0\.035\)", " ".join(capsys.readouterr().out.split()))


@pytest.mark.parametrize("name", represented(["qmix", "wqmix", "qplex", "qtran", "mappo"], "qmix", "mappo"))
def test_the_defaults_take_observations_in_huge_units(name):
    class Far(Drift):
        def _observe(self):
            return {agent: 1e7 * (view + 5) for agent, view in super()._observe().items()}

    assert advanced(name, Far, steps=400).policy.updates > 0


def test_pymarl2s_iql_has_none_of_the_tuning_of_its_qmix():
    config = run_config("dqn", "two-step", preset="pymarl2").to_dict()
    found = [config[key] for key in ("batch_size", "warmup_steps", "lr", "envs")]
    assert found == [32, 64, 5e-4, 8] and config["policy"]["td_lambda"] is None


@pytest.mark.parametrize("preset", COVERED)
def test_a_presets_qplex_is_the_published_one(preset):
    mixer = run_config("qplex", "two-step", preset=preset).build_policy().mixer
    assert (mixer.margin, mixer.min_weight) == (0, 1e-10)


@pytest.mark.parametrize(("name", "sharing", "learners"), [("mappo", "all", 1), ("iac", "none", 2)])
def test_epymarl_clips_the_actor_and_the_critic_apart(name, sharing, learners):
    def steps(**policy):
        """How far plain descent moves each network, when every weight has a huge gradient."""
        settings = {"optim": "SGD", "lr": 1, "model": {"sharing": sharing}, "policy": policy}
        made = run_config(name, "two-step", preset="epymarl", **settings).build_policy()
        weights = [list(net.parameters()) for net in (made.model, made.critic)]
        before = [torch.nn.utils.parameters_to_vector(each) for each in weights]
        made.descend(before[0].sum() + 1e4 * before[1].sum())
        after = [torch.nn.utils.parameters_to_vector(each) for each in weights]
        return [(new - old).norm().item() / learners**0.5 for new, old in zip(after, before, strict=True)]

    assert steps() == pytest.approx([10, 10], rel=1e-2)
    assert steps(separate_clipping=False) == pytest.approx([0, 10], abs=0.1)
