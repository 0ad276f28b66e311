"""Which runs are pooled, and the numbers that they give."""

import shutil

import numpy as np
import pytest

from test.report.runs import write_run
from tianshou_marl.report import compare
from tianshou_marl.report._groups import gather
from tianshou_marl.run import write_request


def seeds(folder, finals, **config):
    for seed, final in enumerate(finals):
        write_run(folder / f"seed-{seed}", {0: 0.0, 50: 1000.0, 100: final}, seed=seed, **config)


def test_the_table_has_the_interquartile_mean_of_last_evaluations(tmp_path):
    finals = [900, 1, 2, -500, 3, 10, 20, 0]
    seeds(tmp_path, finals)
    (result,) = compare(tmp_path)
    assert result.iqm.value == (1 + 2 + 3 + 10) / 4
    assert result.finals == dict(enumerate(finals))
    assert (result.task, result.label, result.env_step, result.wall_time) == ("memory", "vdn", 100, 1.0)
    assert compare(tmp_path, metric="test_win")[0].iqm.value == pytest.approx(0.04)
    assert compare(sorted(tmp_path.iterdir(), reverse=True)) == [result]


def test_the_interval_is_that_of_resampled_seeds(tmp_path):
    # Of 5 draws from these, k are 3 with k ~ Binomial(5, 0.2), and the IQM is k - 1 within [0, 3].
    # P(k <= 2) = 0.942 and P(k <= 3) = 0.993, so the 97.5th percentile is 2.
    seeds(tmp_path, [0, 0, 0, 0, 3])
    assert compare(tmp_path)[0].iqm == (0, 0, 2)


@pytest.mark.filterwarnings("error")
def test_one_seed_has_no_interval_and_equal_seeds_a_point(tmp_path):
    seeds(tmp_path / "a", [7], algorithm="dqn")
    seeds(tmp_path / "b", [2, 2, 2])
    assert [result.iqm for result in compare(tmp_path)] == [(7, None, None), (2, 2, 2)]


def test_only_the_seed_may_differ_within_a_group(tmp_path):
    usual = {"lr": 0.001, "policy": {"tau": 1, "is_double": True}}
    seeds(tmp_path / "a", [1, 1], **usual)
    write_run(
        tmp_path / "b",
        {100: 1},
        seed=5,
        lr=0.001,
        policy={"is_double": True, "tau": 1.0},
        versions={"torch": "9"},
    )
    seeds(tmp_path / "c", [2], lr=0.001, policy={"tau": 0.5, "is_double": True})
    seeds(tmp_path / "d", [3], algorithm="qmix", lr=0.1)
    seeds(tmp_path / "e", [4], env_kwargs={"delay": 9}, **usual)
    assert [(result.task, result.label, result.finals) for result in compare(tmp_path)] == [
        ("memory", "qmix", {0: 3}),
        ("memory", "vdn (policy.tau=0.5)", {0: 2}),
        ("memory", "vdn (policy.tau=1)", {0: 1, 1: 1, 5: 1}),
        ("memory (delay=9)", "vdn", {0: 4}),
    ]


def test_no_run_counts_twice(tmp_path):
    seeds(tmp_path / "a", [1, 3])
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert compare([tmp_path, tmp_path / "a" / "seed-0"])[0].finals == {0: 1, 1: 3}
    shutil.copytree(tmp_path / "a" / "seed-0", tmp_path / "copy")
    with pytest.warns(UserWarning, match="copy repeats the seed"):
        assert compare(tmp_path)[0].finals == {0: 1, 1: 3}


def test_an_unfinished_run_is_named_but_does_not_cut_the_others_short(tmp_path):
    seeds(tmp_path, [4, 6])
    slow = write_run(tmp_path / "slow", {0: 0, 10: -99}, seed=2, steps=100)
    (result,) = compare(tmp_path)
    assert (result.iqm.value, result.env_step, result.unfinished) == (5, 100, (slow,))


def test_runs_under_way_are_compared_where_all_have_been(tmp_path):
    write_run(tmp_path / "a", {0: 0, 30: 3}, steps=100)
    torn = write_run(tmp_path / "b", {0: 0, 20: 10, 40: 20}, steps=100, seed=1) / "metrics.jsonl"
    torn.write_text(torn.read_text() + '{"env_step": 100, "wall_time": 1, "test_return": 9')
    (result,) = compare(tmp_path)
    assert (result.finals, result.env_step, len(result.unfinished)) == ({0: 3, 1: 15}, 30, 2)


def test_curves_are_interpolated_onto_each_others_steps_and_times(tmp_path):
    write_run(tmp_path / "a", {0: 0, 40: 4, 100: 10}, pace=1)
    write_run(tmp_path / "b", {0: 0, 50: 20, 100: 20}, pace=2, seed=1)
    (group,), _ = gather([tmp_path], "test_return")
    by_step = [[0, 40, 50, 100], [0, 10, 12.5, 15], [0, 4, 5, 10], [0, 16, 20, 20]]
    np.testing.assert_allclose(group.band("env_step"), by_step)
    np.testing.assert_allclose(group.band("wall_time")[:2], [[0, 40, 100, 200], [0, 6, 15, 15]])


def test_a_bad_run_among_others_is_left_out_by_name(tmp_path):
    seeds(tmp_path, [1])
    (tmp_path / "config.yaml").write_text("project: mine\n")
    write_run(tmp_path / "newer", {1: 1}, format=2)
    write_run(tmp_path / "just-begun", {}, seed=1)
    (write_run(tmp_path / "garbled", {1: 1}) / "metrics.jsonl").write_text("\0\0\n")
    with pytest.warns(UserWarning) as caught:
        assert compare(tmp_path)[0].finals == {0: 1}
    said = " ".join(str(each.message) for each in caught)
    assert all(name in said for name in ("newer", "just-begun", "garbled"))


def test_bad_input_is_refused_with_its_remedy(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        compare(tmp_path / "nowhere")
    with pytest.raises(ValueError, match="holds no run"):
        compare(tmp_path)
    with pytest.raises(ValueError, match="at least one"):
        compare([])
    with pytest.raises(ValueError, match="Upgrade"):
        compare(write_run(tmp_path / "newer", {1: 1}, format=2))
    with pytest.raises(ValueError, match="train first"):
        compare(write_run(tmp_path / "just-begun", {}))
    with pytest.raises(ValueError, match="Did you mean 'test_win'"):
        compare(write_run(tmp_path / "run", {1: 1}), metric="test_wins")


def test_a_presets_name_stands_for_its_settings(tmp_path):
    seeds(tmp_path / "a", [1], preset="default", lr=0.1, envs=20)
    seeds(tmp_path / "b", [1], preset="default", lr=0.2, envs=20)
    seeds(tmp_path / "c", [1], preset="pymarl", lr=0.3, envs=1)
    labels = {'vdn (lr=0.1, preset="default")', 'vdn (lr=0.2, preset="default")', 'vdn (preset="pymarl")'}
    assert {result.label for result in compare(tmp_path)} == labels


def test_each_agents_own_return_is_reported_if_every_run_has_it(tmp_path):
    seeds(tmp_path / "a", [4, 8], shares={"hunter": 1.5, "prey": -0.5})
    seeds(tmp_path / "b", [4], algorithm="dqn", shares={"hunter": 1})
    write_run(tmp_path / "older", {100: 1}, algorithm="dqn", seed=1)
    assert [result.agent_returns for result in compare(tmp_path)] == [
        {},
        {"hunter": (9, 6, 12), "prey": (-3, -4, -2)},
    ]


def test_seeds_from_other_machines_and_releases_are_pooled_unless_they_repeat(tmp_path):
    write_run(tmp_path / "a", {100: 1}, seed=0, device="cpu", workers=0)
    write_run(tmp_path / "b", {100: 2}, seed=1, device="cuda", workers=0, patience=None)
    assert [(each.label, each.finals) for each in compare(tmp_path)] == [("vdn", {0: 1, 1: 2})]
    write_run(tmp_path / "c", {100: 3}, seed=0, device="cuda", workers=0)
    assert [(each.label, each.finals) for each in compare(tmp_path)] == [
        ('vdn (device="cpu")', {0: 1}),
        ('vdn (device="cuda")', {0: 3, 1: 2}),
    ]


def test_a_sweeps_labels_show_what_it_asked_for_and_so_match_across_tasks(tmp_path):
    def swept(name, env, asked, **defaults):
        config = {"algorithm": "vdn", "env": env, "seed": 0, **asked}
        write_request(tmp_path / name, config)
        config.pop("label", None)
        write_run(tmp_path / name, {100: 1}, **config, **defaults)

    swept("a", "long", {"lr": 0.1, "envs": 2}, warmup_steps=10)
    swept("b", "long", {"lr": 0.2, "envs": 2}, warmup_steps=30)
    swept("c", "long", {"lr": 0.2, "envs": 2, "label": "Ours"}, warmup_steps=30)
    swept("d", "short", {"lr": 0.1, "envs": 2}, warmup_steps=5)
    assert [(each.task, each.label) for each in compare(tmp_path)] == [
        ("long", "Ours"),
        ("long", "vdn (lr=0.1)"),
        ("long", "vdn (lr=0.2)"),
        ("short", "vdn (lr=0.1)"),
    ]
    swept("e", "short", {"lr": 0.1, "envs": 2}, warmup_steps=6)
    assert [each.label for each in compare(tmp_path)[3:]] == ["vdn (warmup_steps=5)", "vdn (warmup_steps=6)"]


def test_a_shells_pattern_may_catch_the_files_beside_a_sweeps_runs(tmp_path):
    seeds(tmp_path, [1, 3])
    write_request(tmp_path / "seed-0", {})
    (tmp_path / "seed-2.error.txt").touch()
    assert compare(tmp_path.glob("seed-*"))[0].finals == {0: 1, 1: 3}
