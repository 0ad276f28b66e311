"""Runs with several teams: their folders, resuming them, and playing them against each other."""

import json

import pytest
import torch

import tianshou_marl as tm
from test.games.worlds import CHASE_TEAMS, Chase, Nim, perfect_nim, wise_mouse
from test.tiers import represented
from tianshou_marl.cli import main
from tianshou_marl.deploy import load_agents, save_agents
from tianshou_marl.env import GameEnv
from tianshou_marl.net import MessageNet
from tianshou_marl.report import write_report
from tianshou_marl.run import Checkpoints, Match, Pairings, Run
from tianshou_marl.trainer import Callback
from tianshou_marl.trainer.games import GameState

SHORT = {
    "steps": 480,
    "envs": 4,
    "evaluations": 2,
    "test_episodes": 8,
    "quiet": True,
    "model": {"hidden_size": 8},
}
CHASE, NIM = "test.games.worlds:Chase", "test.games.worlds:Nim"
MIXED = {
    "cats": {"agents": "cat", "step_per_collect": 40, "lr": 0.03},
    "mice": {
        "agents": "mouse",
        "algorithm": "ippo",
        "step_per_collect": 60,
        "lr": 0.03,
        "policy": {"discount_factor": 0},
    },
}
RUNS = {
    "teams": ("vdn", CHASE, {"teams": MIXED}),
    "self-play": (
        "ippo",
        NIM,
        {
            "self_play": {"pool_size": 3, "snapshot_steps": 80},
            "step_per_collect": 40,
            "model": {"hidden_size": 8, "core": "gru"},
        },
    ),
}


def train(kind, out, **changes):
    algorithm, env, settings = RUNS[kind]
    return tm.train(algorithm, env, out=out, **{**SHORT, **settings, **changes})


@pytest.fixture(scope="module", autouse=True)
def without_curves():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tianshou_marl.trainer.monitor._writer.draw_curve", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {kind: train(kind, tmp_path_factory.mktemp("runs") / kind) for kind in RUNS}


def assert_same(one, other):
    timeless = [[{**row, "wall_time": 0} for row in run.rows] for run in (one, other)]
    assert timeless[0] == timeless[1]
    for which in ("best", "latest"):
        tensors = other.weights(which).tensors
        assert all(torch.equal(tensors[key], each) for key, each in one.weights(which).tensors.items())


def interrupted(monkeypatch, step, start):
    """Run until a checkpoint at ``step``, and then fail."""
    advance = GameState.advance

    def failing(self):
        if self.history.env_step >= step:
            raise ZeroDivisionError
        advance(self)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(GameState, "advance", failing)
        start()


def test_each_team_has_its_own_algorithm_settings_and_metrics(runs):
    run = runs["teams"]
    cats, mice = run.config["teams"].values()
    assert (cats["algorithm"], cats["agents"], mice["algorithm"]) == ("vdn", ["cat_0", "cat_1"], "ippo")
    assert mice["policy"]["discount_factor"] == 0 < cats["policy"]["discount_factor"]
    policies = tm.load_policy(run, weights="latest").policies
    assert [type(each).__name__ for each in policies.values()] == ["VDNPolicy", "IPPOPolicy"]
    updates = Checkpoints(run.path).read()["history"]["learners"]
    assert updates["mice"]["updates"] == 480 // 60
    assert updates["cats"]["updates"] == int((480 - cats["warmup_steps"]) * cats["update_per_step"])
    last = run.evaluations[-1]
    assert last["test_mice_return"] == 8 > run.evaluations[0]["test_mice_return"]
    assert last["test_return"] == (last["test_cats_return"] + 8) / 2
    assert {"cats_loss", "cats_eps", "mice_entropy", "train_mice_return"} <= {
        key for row in run.rows for key in row
    }
    result = tm.evaluate(run, env=Chase, episodes=6, weights="latest")
    assert (len(result.returns), result.metrics["mice_return"], result.agent_returns["mouse_0"]) == (6, 8, 8)


@pytest.mark.compat
@pytest.mark.parametrize("kind", RUNS)
def test_resume_restores_every_team_and_the_pool(kind, runs, tmp_path, monkeypatch):
    often = {"checkpoint_seconds": 0, "checkpoint_share": 1}
    interrupted(monkeypatch, 330, lambda: train(kind, tmp_path, **often))
    assert 330 <= Checkpoints(tmp_path).read()["history"]["env_step"] < 480
    assert_same(runs[kind], tm.resume(tmp_path, env=RUNS[kind][1], quiet=True))


@pytest.mark.slow
@pytest.mark.parametrize("kind", represented(RUNS, "self-play"))
def test_cores_do_not_change_a_game(kind, tmp_path):
    assert_same(*(train(kind, tmp_path / str(cores), cores=cores, lag=1) for cores in (1, 2)))


@pytest.mark.slow
def test_a_frozen_team_plays_from_a_run_and_stays_as_it_was(runs, tmp_path, monkeypatch):
    main(["export", str(runs["teams"].path), "--out", str(file := tmp_path / "all.safetensors")])
    assert list(load_agents(file)) == ["cat_0", "cat_1", "mouse_0"]
    teams = {"cats": "cat", "mice": {"agents": "mouse", "frozen": file}}
    interrupted(monkeypatch, 100, lambda: train("teams", tmp_path / "run", teams=teams))
    file.unlink()
    run = tm.resume(tmp_path / "run", env=Chase, quiet=True)
    assert {row["train_mice_return"] for row in run.rows if "train_mice_return" in row} == {8}
    before, after = runs["teams"].weights().tensors, run.weights("latest").tensors
    assert all(torch.equal(before[key], after[key]) for key in before if key.startswith("team_1.model."))
    assert list(run.weights().by_team()) == ["cats"]


@pytest.mark.slow
def test_a_function_plays_in_training_and_in_evaluation_and_must_be_named_again(tmp_path):
    teams = {"first": "player_1", "second": {"agents": "player_2", "frozen": perfect_nim}}
    run = tm.train("dqn", Nim, out=tmp_path, teams=teams, **{**SHORT, "steps": 80, "test_episodes": 60})
    # An untrained player wins about half of its games against chance, and here only by a lucky first move.
    assert run.evaluations[0]["test_return"] < -0.4
    with pytest.raises(ValueError, match=r"worlds:perfect_nim' for the team 'second'.*--teams.second.frozen"):
        tm.resume(run, steps=120, env=Nim)
    flags = ["--env", NIM, "--teams.second.frozen", "test.games.worlds:perfect_nim", "--quiet"]
    main(["resume", str(tmp_path), "--steps", "120", *flags])
    assert Run(tmp_path).evaluations[-1]["env_step"] == 120


@pytest.mark.slow
def test_each_team_keeps_its_own_best_weights(tmp_path):
    class Spoil(Callback):
        def on_round(self, run, result):
            if run.step == run.steps:
                for each in run.policy.policies["mice"].model.parameters():
                    each.data.zero_()

    run = train("teams", tmp_path, steps=720, evaluations=3, callbacks=[Spoil()])
    assert run.evaluations[-2]["test_mice_return"] == 8 > run.evaluations[-1]["test_mice_return"]
    assert tm.evaluate(run, env=Chase, episodes=8).metrics["mice_return"] == 8
    best, latest = (run.weights(which).by_team()["cats"].tensors for which in ("best", "latest"))
    assert all(torch.equal(best[key], latest[key]) for key in best)


@pytest.mark.slow
def test_each_team_starts_from_its_namesake(runs, tmp_path):
    source = str(runs["teams"].path)
    own = {**MIXED, "mice": {**MIXED["mice"], "init_from": source}}
    for name, given in {"all": {"init_from": source}, "one": {"teams": own}}.items():
        assert train("teams", tmp_path / name, steps=60, **given).evaluations[0]["test_mice_return"] == 8


class Each(Callback):
    def __init__(self, act):
        self.act = act

    def on_round(self, run, result):
        self.act(run)


@pytest.mark.slow
def test_a_number_that_a_callback_sets_in_a_learner_is_resumed(tmp_path):
    seen = []

    def halve(run):
        run.policy.learner.ent_coef /= 2
        seen.append(run.policy.learner.ent_coef)
        if run.step == 40:
            run.pause()

    run = train("self-play", tmp_path, steps=80, callbacks=[Each(halve)])
    tm.resume(run, env=NIM, callbacks=[Each(halve)], quiet=True)
    assert seen == [0.05, 0.025]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda run: setattr(run.policy, "ent_coef", 0.5), r"policy.learners\['learner'\].ent_coef"),
        (lambda run: run.log("rating", 1), "'rating' is one of the run's own names"),
    ],
)
def test_a_callback_that_would_mislead_in_a_game_is_refused(act, words, tmp_path):
    with pytest.raises(ValueError, match=words):
        train("self-play", tmp_path, steps=40, callbacks=[Each(act)])


@pytest.mark.slow
def test_fixed_opponents_that_could_not_play_are_refused(runs, tmp_path):
    talkers = tmp_path / "talkers.safetensors"
    save_agents(MessageNet(GameEnv(Chase(), CHASE_TEAMS).game_spec.teams["cats"], hidden_size=8), talkers)

    def with_cats(frozen):
        return {"cats": {"agents": "cat", "frozen": frozen}, "mice": "mouse"}

    for settings, words in [
        ({"test_against": runs["self-play"]}, r"test_against would never play.*cannot play \['cat_0'"),
        ({"test_against": runs["teams"], "teams": with_cats("random")}, "test_against would never play"),
        ({"test_against": wise_mouse}, "test_against is a run folder or an exported file"),
        ({"test_against": talkers}, "exchange messages"),
        ({"teams": with_cats(talkers)}, "exchange messages"),
        (
            {"teams": with_cats(tm.load_policy(runs["teams"]))},
            "'cats' is frozen to a GamePolicy.*save_agents",
        ),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            train("teams", tmp_path / "run", **{"steps": 8, **settings})
        assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_one_seat_of_self_play_is_exported_through_a_model_class(tmp_path):
    run = train("self-play", tmp_path / "run", steps=40, model_class=MessageNet)
    flags = ["--team", "player_2", "--model_class", "tianshou_marl.net:MessageNet"]
    main(["export", str(run.path), "--out", str(tmp_path / "one"), *flags])
    assert list(load_agents(tmp_path / "one")) == ["player_2"]


def test_a_match_counts_each_seat(runs):
    match = tm.play(runs["teams"], "random", env=Chase, episodes=41, weights="latest")
    cats, mice = match.seats.values()
    assert (list(match.seats), cats.games, mice.games) == (["cats", "mice"], 21, 20)
    assert (mice.mean, mice.losses, match.wins) == (8, 0, cats.wins + mice.wins)
    assert 3 < mice.opponent_mean < 5
    assert match == tm.play(runs["teams"], "random", env=Chase, episodes=41, weights="latest", teams=MIXED)
    # Wilson's interval for 8 of 10, from the formula.
    assert Match("a", "b", 8, 2, 0, 0, (0, 0), 0, 10).intervals["wins"] == pytest.approx(
        (0.4902, 0.9433), abs=1e-4
    )
    assert "a against b, in 1 game, " in str(Match("a", "b", 1, 0, 0, 0, (0, 0), 0, 1))


@pytest.mark.slow
def test_eval_gives_a_table_that_report_draws(runs, tmp_path, capsys):
    run, file, table = str(runs["self-play"].path), str(tmp_path / "nim.safetensors"), tmp_path / "table"
    main(["export", run, "--out", file])
    main(
        [
            "eval",
            run,
            file,
            "random",
            "--snapshots",
            "1",
            "--env",
            NIM,
            "--episodes",
            "10",
            "--out",
            str(table),
        ]
    )
    pairings = Pairings.load(table / "pairings.json")
    assert str(pairings) in capsys.readouterr().out
    assert (list(pairings.ratings), len(pairings.matches)) == (["step 0", run, file, "random"], 6)
    # The same weights meet the same games from both seats.
    assert pairings.score(run, file) == 0.5
    assert pairings.ratings[run] == pytest.approx(pairings.ratings[file])
    assert pairings.score("random", run) == pytest.approx(1 - pairings.score(run, "random"))
    page = write_report(table, tmp_path / "report")
    assert "nim.safetensors" in page.read_text()
    assert len(list(page.parent.glob("*pairings*.png"))) == 1
    (table / "pairings.json").write_text(json.dumps({"kind": "tianshou_marl.pairings", "format": 1}))
    with pytest.raises(ValueError, match="is not a table of pairings"):
        Pairings.load(table / "pairings.json")


def test_players_of_another_game_are_refused(runs):
    with pytest.raises(ValueError, match=r"cannot meet any other player.*cannot play \['cat_0', 'cat_1'\]"):
        tm.tournament([runs["teams"], "random", runs["self-play"]], env=Chase)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"teams": {"cats": "cat", "all": ["cat_1", "mouse"]}}, "'cat_1' is in two teams"),
        ({"teams": {"cats": "cat"}}, "'mouse_0' is in no team"),
        ({"self_play": True}, r"'cat' and 'mouse' are unlike.*teams=\{'cat': 'cat', 'mouse': 'mouse'\}"),
        ({"self_play": {"pool": 3}}, "self_play has no setting 'pool'. Did you mean 'pool_size'"),
        (
            {"teams": {**CHASE_TEAMS, "cats": {"agents": "cat", "steps": 9}}},
            "steps is the same for all teams",
        ),
        ({"teams": {**CHASE_TEAMS, "cats": {"agents": "cat", "lrr": 1}}}, "no setting 'lrr'"),
        (
            {"teams": {**CHASE_TEAMS, "cats": {"agents": "cat", "frozen": wise_mouse, "lr": 1}}},
            "frozen, so it has no use for lr",
        ),
        ({"teams": {"all": {"agents": ["cat", "mouse"], "frozen": "random"}}}, "Every team is frozen"),
        (
            {"teams": CHASE_TEAMS, "env_kwargs": {"learners": "cat"}},
            "env_kwargs.learners is for a single team",
        ),
    ],
)
def test_bad_teams_are_refused_before_a_folder_is_made(settings, words, tmp_path):
    with pytest.raises(ValueError, match=words):
        tm.train("dqn", Chase, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_the_training_return_is_the_first_learners_and_the_last_line_scores_the_best_weights(
    tmp_path, capsys
):
    teams = {"first": {"agents": "player_1", "frozen": "random"}, "second": "player_2"}
    run = tm.train("dqn", Nim, out=tmp_path, teams=teams, **{**SHORT, "quiet": False, "evaluations": 6})
    rows = [row for row in run.rows if "train_return" in row]
    assert any(row["train_return"] for row in rows)
    assert all(
        row["train_return"] == row["train_second_return"] == -row["train_first_return"] for row in rows
    )
    assert run.weights("best").test_return < run.best_return
    assert capsys.readouterr().out.endswith(f"best {run.weights('best').test_return:.4g}\n")
