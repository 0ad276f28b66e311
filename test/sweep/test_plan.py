"""What a sweep consists of, and what it refuses before it starts anything."""

import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from tianshou_marl import train
from tianshou_marl.cli._main import main
from tianshou_marl.report import compare
from tianshou_marl.run import Run
from tianshou_marl.sweep import _local
from tianshou_marl.sweep._job import carry_out
from tianshou_marl.sweep._plan import is_done, plan, record_request
from tianshou_marl.trainer import sweep

TINY = {"steps": 40, "evaluations": 2, "test_episodes": 2, "envs": 2}
MIXER = "tianshou_marl.net:QMixer"


def folders(*arguments, **settings):
    return [str(Path(job.folder).relative_to(Path.cwd())) for job in plan(Path("runs"), *arguments, settings)]


def test_every_combination_has_one_folder_and_seeds_change_slowest():
    vary = {"lr": ["1e-3", 0.001, 0.1], "model": {"core": ["mlp"]}}
    assert folders(["vdn", "iac"], ["memory"], [4, 0, 4], vary) == [
        f"runs/memory/{algorithm},lr={lr},model.core=mlp/seed-{seed}"
        for seed in (4, 0)
        for algorithm in ("vdn", "iac")
        for lr in (0.001, 0.1)
    ]


def test_names_neither_collide_nor_leave_the_sweeps_folder():
    made = folders(["vdn"], ["a/b", "a:b", "a-b", "..", "x" * 300], [0], {"env_kwargs.map": ["../..", "/"]})
    assert len(set(made)) == 10
    assert all(len(parts := Path(folder).parts) == 4 and ".." not in parts for folder in made)
    assert max(map(len, made)) < 200


def test_a_config_file_lies_under_the_other_settings():
    Path("base.yaml").write_text("seed: 9\nlr: 1e-3\nsteps: 5\npolicy: {tau: 0.5}\n")
    (job,) = plan(Path("runs"), ["vdn"], ["memory"], [1], {"lr": [0.2]}, {"config": "base.yaml", "steps": 7})
    assert job.settings == {"seed": 1, "lr": 0.2, "steps": 7, "policy.tau": 0.5}


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"algorithms": ["vdn", "qmx"]}, ValueError, "Did you mean 'qmix'"),
        ({"algorithms": "vdn"}, TypeError, "must be a list"),
        ({"environments": ["matrix", "memroy"]}, ValueError, "Did you mean 'memory'"),
        ({"algorithms": [], "variants": {"a": {}}}, ValueError, "variant 'a' names no algorithm"),
        (
            {"algorithms": ["qmix", "vdn"], "variants": {"a": {"mixer_class": MIXER}}},
            ValueError,
            "no mixer.* variant 'a' .* algorithm=",
        ),
        ({"environments": [lambda: None]}, TypeError, "module:name"),
        ({"seeds": []}, ValueError, "empty"),
        ({"seed": 3}, ValueError, "list of seeds"),
        ({"stepz": 3}, ValueError, "Did you mean 'steps'"),
        ({"vary": {"policy.td_lamda": [0.5]}}, ValueError, "Did you mean 'policy.td_lambda'"),
        ({"vary": {"lr": [0.1]}, "lr": 0.2}, ValueError, "both set and varied"),
        ({"vary": {"lr": ["fast"]}}, ValueError, "lr"),
        ({"vary": {"lr": [0.1]}, "variants": {"a": {"lr": 0.2}}}, ValueError, "both set and varied"),
        ({"variants": ["a"]}, TypeError, "settings by name"),
        ({"variants": {"a": {"stepz": 1}}}, ValueError, "Did you mean 'steps'"),
        ({"variants": {"a": {"env": "matrix"}}}, ValueError, "list of environments"),
        ({"vary": {"model_class": [dict]}}, TypeError, "module:name"),
        ({"vary": {"callbacks": ["fragile:Slow"]}}, TypeError, "subclass of Callback"),
        ({"jobs": 0}, ValueError, "jobs"),
        ({"ray": True}, ImportError, r"tianshou-marl\[ray\]"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(changes, error, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delattr(_local.LocalWorkers, "run")  # Or input that got through would train for minutes.
    with pytest.raises(error, match=message):
        sweep(**{"algorithms": ["vdn"], "environments": ["memory"], "out": "runs", **changes})
    assert not Path("runs").exists()


def test_vary_needs_values(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["sweep", "--algorithms", "vdn", "--environments", "memory", "--out", "runs", "--vary", "lr"])
    assert "--vary lr 1e-3 3e-4" in capsys.readouterr().err


def test_a_settings_second_value_is_not_taken_for_a_seed(in_this_process, capsys):
    command = "sweep --algorithms vdn --environments matrix --out runs --seeds 0 --steps 20 40"
    with pytest.raises(SystemExit, match="2"):
        main(command.split())
    assert "--vary steps 20 40" in capsys.readouterr().err


def test_a_run_counts_as_done_only_for_the_settings_that_it_was_given(in_this_process):
    def job(seed=0, **changes):
        return plan(Path("runs"), ["vdn"], ["memory"], [seed], {}, {**TINY, **changes})[0]

    assert "storage that all nodes share" in carry_out(job())
    record_request(job(lr=-1))
    assert "lr must be" in carry_out(job(lr=-1))
    assert not is_done(job(lr=0.1))
    record_request(job(lr=0.1))
    assert carry_out(job(lr=0.1)) is None
    assert is_done(job(lr="1e-1"))
    for changes, message in [({"lr": 0.2}, "0.1, and this sweep has 0.2"), ({}, "has its default")]:
        with pytest.raises(ValueError, match=message):
            is_done(job(**changes))
    with pytest.raises(ValueError, match="cannot become"):
        is_done(job(lr=0.1, steps=20))
    assert not is_done(job(lr=0.1, steps=60))
    assert carry_out(job(lr=0.1, steps=60)) is None
    assert is_done(job(lr=0.1, steps=60))

    train("iac", "memory", out=job(seed=1).folder, quiet=True, **TINY)
    with pytest.raises(ValueError, match="no sweep began"):
        is_done(job(seed=1))


def test_variants_are_crossed_with_the_algorithms_unless_they_name_one():
    Path("wide.yaml").write_text("model: {hidden_size: 99}\n")
    variants = {
        "slow": {"lr": "1e-4", "model": {"core": "mlp"}},
        "wide": {"config": "wide.yaml"},
        "Ours": {"algorithm": "qmix", "mixer_class": MIXER},
    }
    jobs = plan(Path("runs"), ["vdn", "iac"], ["memory"], [0], {}, {"lr": 0.5}, variants)
    assert [job.label for job in jobs] == ["vdn slow", "vdn wide", "iac slow", "iac wide", "Ours"]
    assert [Path(job.folder).parent.name for job in jobs[3:]] == ["iac,wide", "qmix,Ours"]
    assert jobs[0].settings == {"lr": 1e-4, "model.core": "mlp", "seed": 0}
    assert jobs[1].settings == {"lr": 0.5, "model.hidden_size": 99, "seed": 0}
    assert jobs[4].code == {"algorithm": "qmix", "env": "memory", "mixer_class": MIXER}
    alone = {"Ours": variants["Ours"]}
    assert [job.label for job in plan(Path("runs"), ["vdn"], ["memory"], [0], {}, {}, alone)] == [
        None,
        "Ours",
    ]
    assert [job.label for job in plan(Path("runs"), [], ["memory"], [0], {}, {}, alone)] == ["Ours"]


@pytest.mark.slow
def test_a_sweep_that_grows_in_every_way_keeps_its_rows(in_this_process):
    def grow(flags):
        assert (
            main(f"sweep --environments matrix --out runs --evaluations 1 --test_episodes 1 {flags}".split())
            == 0
        )
        return {each.label: (sorted(each.finals), each.env_step) for each in compare("runs")}

    assert grow("--algorithms qmix --seeds 0 --steps 20 --envs 2 --lr 0.01") == {"qmix": ([0], 20)}
    flags = f"--algorithms qmix --steps 40 --envs 2 --vary lr 0.01 --vary mixer_class none {MIXER}"
    own = f'qmix (mixer_class="{MIXER}")'
    assert grow(f"{flags} --seeds 0") == {"qmix": ([0], 40), own: ([0], 40)}
    assert grow(
        "--algorithms qmix --seeds 1 --steps 40 --envs 2 --lr 0.01 --cores 1 --variant Ours algorithm=vdn"
    ) == {
        "Ours": ([1], 40),
        "qmix": ([0, 1], 40),
        own: ([0], 40),
    }
    assert [Run(each).config["warmup_steps"] for each in Path("runs/matrix/qmix").glob("seed-?")] == [2, 2]


def test_a_seed_that_joins_a_grown_sweep_is_pooled_with_the_others(in_this_process):
    brief = {"evaluations": 1, "test_episodes": 2, "jobs": 1, "out": "runs", "quiet": True}
    sweep(["vdn"], ["matrix"], seeds=[0], steps=100, **brief)
    runs = [Run(each.folder) for each in sweep(["vdn"], ["matrix"], seeds=[0, 5], steps=300, **brief)]
    assert [(run.config["steps"], run.config["warmup_steps"]) for run in runs] == [(300, 10)] * 2
    assert [sorted(result.finals) for result in compare("runs")] == [[0, 5]]


def test_runs_of_varied_steps_are_not_extended_into_each_other(in_this_process):
    brief = {key: value for key, value in TINY.items() if key != "steps"}
    sweep(["vdn"], ["matrix"], seeds=[0], out="runs", vary={"steps": [20]}, **brief)
    assert folders(["vdn"], ["matrix"], [0], {"steps": [20, 40]}, **brief) == [
        f"runs/matrix/vdn,steps={steps}/seed-0" for steps in (20, 40)
    ]
    assert folders(["vdn"], ["matrix"], [0], {}, steps=40, **brief) == ["runs/matrix/vdn/seed-0"]
    assert folders(["vdn"], ["matrix"], [0], {}, steps=20, **brief) == ["runs/matrix/vdn,steps=20/seed-0"]


@pytest.mark.parametrize("words", ["lr=1", "a lr", "a lr=1 lr=2", "a --variant a"])
def test_a_variant_needs_a_name_and_pairs(words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(f"sweep --algorithms vdn --environments memory --out runs --variant {words}".split())
    assert "--variant slow lr=1e-4" in capsys.readouterr().err


def test_teams_come_from_a_file_too_but_their_code_does_not():
    Path("game.yaml").write_text("teams: {a: {agents: x, frozen: 'mine:act'}}\nself_play: {pool_size: 3}\n")

    def settings(**given):
        return plan(Path("runs"), ["dqn"], ["memory"], [0], {}, {"config": "game.yaml", **given})[0].settings

    with pytest.raises(ValueError, match="no code is run on a file's word"):
        settings()
    assert settings(teams={"a": {"frozen": "mine:act"}, "b": "y"}) == {
        "seed": 0,
        "self_play.pool_size": 3,
        "teams.a.agents": "x",
        "teams.a.frozen": "mine:act",
        "teams.b.agents": "y",
    }


@pytest.mark.slow
def test_a_sweep_of_two_teams_grows(in_this_process):
    options = {"teams": {"a": "agent_0", "b": "agent_1"}, "vary": {"teams.b.lr": [0.1, 0.2]}, **TINY}
    for steps, seeds in [(20, [0]), (40, [0, 1])]:
        runs = sweep(
            ["dqn"], ["rock-paper-scissors"], out="runs", **{**options, "steps": steps, "seeds": seeds}
        )
        assert [run.error for run in runs] == [None] * 2 * len(seeds)
    rows = {each.label: sorted(each.finals) for each in compare("runs")}
    assert rows == {"dqn (teams.b.lr=0.1)": [0, 1], "dqn (teams.b.lr=0.2)": [0, 1]}


def test_the_cores_are_shared_out_among_the_runs_that_go_at_once(monkeypatch):
    def idle(events):
        worker = Mock()
        worker.give = lambda job, cores: events.put((worker, f"{cores} cores"))
        return worker

    monkeypatch.setenv("TIANSHOU_MARL_CORES", "7")
    monkeypatch.setattr(_local, "_Worker", idle)
    runs = sweep(["vdn"], ["matrix"], seeds=[0, 1], out="runs", quiet=True)
    assert [run.error for run in runs] == ["3 cores"] * 2
