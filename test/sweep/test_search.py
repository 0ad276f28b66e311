"""Searching for settings."""

import json
import math
import sys
from pathlib import Path

import pytest

from test.report.runs import write_run
from tianshou_marl.cli._main import main
from tianshou_marl.report import compare
from tianshou_marl.run import Run
from tianshou_marl.sweep import search
from tianshou_marl.sweep._local import LocalWorkers
from tianshou_marl.sweep._space import Observation, Space

pytest.importorskip("optuna")

TINY = {"steps": 80, "evaluations": 4, "test_episodes": 2, "envs": 2, "step_per_collect": 10}


def as_given(settings):
    return settings


@pytest.fixture
def known_curves(monkeypatch):
    """In place of training, each run gets the flat curve that ``height`` gives, as far as it is to go."""

    def use(height):
        def run(self, jobs):
            for job in jobs:
                value, folder = height(job), Path(job.folder)
                done.append((job.label, job.pause_at))
                if isinstance(value, str):
                    yield job, value
                    continue
                if folder.exists():
                    folder.rename(f"earlier-{len(done)}")
                write_run(folder, {0: value, job.pause_at or 100: value}, **job.code, **job.settings)
                yield job, None

        done = []
        monkeypatch.setattr(LocalWorkers, "run", run)
        return done

    return use


def brief(environments=("memory",), **options):
    usual = {"ranges": {"lr": (0, 1)}, "trials": 4, "batch": 4, "confirm_seeds": [], "steps": 100}
    return search("vdn", environments, **{**usual, "out": "runs", "quiet": True, **options})


def test_proposals_close_in_on_a_known_best_and_keep_their_types():
    space = Space({"lr": ("1e-6", 1, "log"), "n": (1, 9)}, {"core": ["a", None]}, as_given)
    past = []
    for _ in range(8):
        points = space.propose(5, past, 5)
        past += [Observation(each, {1: -abs(math.log10(each["lr"]) + 5)}, True) for each in points]
    assert all(space.holds(each.point) and type(each.point["n"]) is int for each in past)
    assert {space.settings(each.point)["core"] for each in past} == {"a", None}
    # Blind draws would be within a factor of ten of the best in a third of the cases.
    assert sum(each.scores[1] > -1 for each in past[20:]) >= 14


def test_trials_below_the_median_are_pruned_and_the_best_is_confirmed_on_other_seeds(known_curves):
    done = known_curves(lambda job: job.settings.get("lr", 0.0) + job.settings["seed"])
    found = brief(confirm_seeds=[0, 1])
    ranked = sorted(found.trials, key=lambda trial: trial.settings["lr"])
    assert [trial.state for trial in ranked] == ["pruned"] * 3 + ["complete"]
    stages = [[step for label, step in done if label == f"vdn trial-{trial.number}"] for trial in ranked]
    assert stages == [[25], [25], [25, 50], [25, 50, None]]
    assert found.best == ranked[3] and found.best.score == pytest.approx(
        100 + (lr := ranked[3].settings["lr"])
    )
    assert {each.label: each.finals for each in compare("runs/confirmation")} == {
        f"vdn best-{found.best.number}": {0: lr, 1: lr + 1},
        "vdn defaults": {0: 0, 1: 1},
    }
    assert found.improvement.value == 3 / 4
    done.clear()
    assert brief(confirm_seeds=[0, 1]) == found and not done
    assert brief(trials=5).trials[:4] == found.trials


def test_environments_weigh_the_same_whatever_their_scale(known_curves):
    known_curves(lambda job: job.settings["lr"] * (-1000 if job.code["env"] == "matrix" else 1))
    found = brief(["matrix", "memory", "two-step"], prune_at=[], trials=2)
    assert found.best.settings["lr"] == max(trial.settings["lr"] for trial in found.trials)
    assert sorted(trial.score for trial in found.trials) == pytest.approx([1 / 3, 2 / 3])


def test_a_failed_trial_stops_no_other_and_a_repeated_one_is_not_trained_again(known_curves):
    done = known_curves(lambda job: "DivergenceError: nan" if job.settings["lr"] == 9 else 1.0)
    found = brief(ranges={}, choices={"lr": [9, 0.1]}, prune_at=[])
    assert {(trial.settings["lr"], trial.state, trial.error) for trial in found.trials} == {
        (9, "failed", "DivergenceError: nan"),
        (0.1, "complete", None),
    }
    assert len(done) == 2


@pytest.mark.parametrize("error", ["RuntimeError: no licence", "RunInUseError: wait"])
def test_trouble_that_is_not_the_settings_fault_costs_no_trial(known_curves, error):
    known_curves(lambda job: error if "no licence" in error or job.label == "vdn trial-1" else 1.0)
    with pytest.raises(RuntimeError, match=error.partition(": ")[2]):
        brief(trials=2, prune_at=[])
    known_curves(lambda job: 1.0)
    assert [trial.state for trial in brief(trials=2, prune_at=[]).trials] == ["complete"] * 2


def test_a_stored_search_is_checked_and_names_no_code(known_curves):
    known_curves(lambda job: 1.0)
    options = {"choices": {"model_class": [None]}, "trials": 1, "prune_at": []}
    brief(**options)
    with pytest.raises(ValueError, match="begun with ranges"):
        brief(**options, ranges={"lr": (0, 2)})
    Path("planted.py").write_text("open('imported', 'w')")
    file = Path("runs/search.json")
    sound = file.read_text()
    in_a_trial = json.loads(sound)
    in_a_trial["trials"][0]["point"]["model_class"] = "planted:Net"
    for text in (json.dumps(in_a_trial), sound.replace("null", '"planted:Net"'), sound[:-9]):
        file.write_text(text)
        with pytest.raises(ValueError, match="Choose another out"):
            brief(**options)
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranges": {}}, "something to search"),
        ({"ranges": {"lr": (1, 0.1)}}, "a higher one"),
        ({"ranges": {"lr": (0, 1, "log")}}, "above zero"),
        ({"ranges": {"model.core": ("gru", "mlp")}}, "give choices"),
        ({"ranges": {"policy.td_lamda": (0, 1)}}, "Did you mean"),
        ({"choices": {"lr": [0.1]}}, "both a range and choices"),
        ({"lr": 0.1}, "cannot also be searched"),
        ({"confirm_seeds": [3, 100]}, "Seed 100 is among both"),
        ({"prune_at": [50]}, "prune_at"),
        ({"environments": ["memroy"]}, "Did you mean 'memory'"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(options, message, known_curves):
    known_curves(lambda job: 1.0)
    with pytest.raises(ValueError, match=message):
        brief(**options)
    assert not Path("runs").exists()


def test_without_optuna_it_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ImportError, match=r"tianshou-marl\[optuna\]"):
        brief()


@pytest.mark.slow
def test_a_trial_that_was_paused_ends_as_a_plain_run_of_the_best_settings(in_this_process, capsys):
    flags = [f"--{key}={value}" for key, value in TINY.items()]
    command = "search --algorithm qmix --environments memory --out runs --range lr 1e-3 1e-1 log --trials 1"
    command += " --choice mixer_class tianshou_marl.net:QMixer"
    assert main([*command.split(), *flags, "--confirm_seeds"]) == 0
    (paused,) = map(Run, Path("runs/trials").glob("0/*/*/seed-100"))
    advice = capsys.readouterr().out.partition("tianshou-marl train ")[2]
    assert main(["train", *advice.split(), "--seed=100", "--out=plain"]) == 0
    plain = Run("plain")
    assert paused.config == plain.config
    assert [{**row, "wall_time": 0} for row in paused.rows] == [{**row, "wall_time": 0} for row in plain.rows]
