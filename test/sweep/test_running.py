"""Sweeps in real processes, which fail, die and are stopped."""

import re
import site
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from subprocess import PIPE

import pytest

from tianshou_marl import train
from tianshou_marl.cli._main import main
from tianshou_marl.env.tasks import MemoryGame
from tianshou_marl.run import Run
from tianshou_marl.trainer import sweep

pytestmark = pytest.mark.slow

SETTINGS = {"steps": 400, "evaluations": 4, "test_episodes": 2, "envs": 2, "step_per_collect": 10}
SETTINGS |= {"checkpoint_share": 1}


def command(*environments):
    flags = [f"--{key}={value}" for key, value in SETTINGS.items()]
    return ["sweep", "--algorithms=vdn", "--seeds=0", "--out=runs", *flags, "--environments", *environments]


def start(arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "tianshou_marl", *arguments],
        stdout=PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run_of(name):
    (folder,) = Path("runs").glob(f"*{name}*/vdn*/seed-0")
    return Run(folder)


def wait_for(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def assert_continued_exactly(run):
    """Its early rows still have their wall times, so it was not begun again."""
    midway = Path("midway.jsonl").read_text()
    assert 0 < len(midway) < len(final := (run.path / "metrics.jsonl").read_text())
    assert final.startswith(midway)
    undisturbed = train("vdn", MemoryGame, out="undisturbed", quiet=True, **SETTINGS)
    assert [{**row, "wall_time": 0} for row in run.rows] == [
        {**row, "wall_time": 0} for row in undisturbed.rows
    ]
    assert (run.path / "latest.safetensors").read_bytes() == Path(
        "undisturbed/latest.safetensors"
    ).read_bytes()


def written(run):
    return {path: path.stat().st_mtime_ns for path in run.path.rglob("*")}


def test_failed_and_killed_runs_stop_no_other_and_a_second_call_finishes_them(capsys, monkeypatch, request):
    monkeypatch.setenv("TIANSHOU_MARL_CORES", "7")
    arguments = command("fragile:crashing", "fragile:KilledOnce", "two-step", "fragile:broken")
    arguments += ["--retries", "1", "--vary", "policy.is_double", "true"]
    assert main([*arguments, "--jobs", "2"]) == 1
    printed = capsys.readouterr()
    assert "2 of 4 runs are finished" in printed.out
    assert "died 2 times (exit status 7)" in printed.err
    assert "RuntimeError: no licence for 3 cores" in printed.err
    (details,) = Path("runs").rglob("*.error.txt")
    assert str(details) in printed.err
    assert "fragile.py" in details.read_text()
    assert_continued_exactly(run_of("KilledOnce"))

    before = written(run_of("two-step"))
    Path("mended").touch()
    request.getfixturevalue("in_this_process")
    assert main([*arguments, "--jobs", "1"]) == 0
    assert "2 finished before, 2 to do" in capsys.readouterr().out
    assert run_of("crashing").finished
    assert run_of("broken").finished
    assert written(run_of("two-step")) == before
    assert not details.exists()


def test_a_killed_sweep_leaves_no_worker_behind_and_loses_nothing(in_this_process):
    with start(command("fragile:Slow")) as process:
        wait_for(lambda: Path("midway.jsonl").exists() or process.poll() is not None)
        process.kill()
        process.communicate()  # The worker shares this pipe, so it ends when the worker does.
    run = run_of("Slow")
    assert not run.finished
    assert not run.locked
    (result,) = sweep(["vdn"], ["fragile:Slow"], seeds=[0], out="runs", quiet=True, **SETTINGS)
    assert (result.folder, result.error) == (run.path, None)
    assert_continued_exactly(run)


def test_a_sweep_over_mixed_actions_trains_as_train_does_and_names_the_algorithm_that_cannot(in_this_process):
    settings = {**SETTINGS, "steps": 80, "evaluations": 2, "quiet": True}
    algorithms = ["masac", "happo", "qmix"]
    *done, refused = sweep(algorithms, ["switch-dial"], seeds=[0], out="runs", **settings)
    assert "masac" in refused.error.lower()
    for name, result in zip(algorithms, done, strict=False):
        alone = train(name, "switch-dial", out=name, **settings)
        assert [{**row, "wall_time": 0} for row in Run(result.folder).rows] == [
            {**row, "wall_time": 0} for row in alone.rows
        ]


HEAD = """
import sys, ray
assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray would look for an outward address"
options = {"num_cpus": 1, "include_dashboard": False, "object_store_memory": 10**8, "_temp_dir": sys.argv[1]}
options["num_gpus"] = 1  # Ray only counts them.
with ray.init("local", log_to_driver=False, **options) as instance:
    print(instance.address_info["gcs_address"], flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """The address of a Ray instance of our own, which talks to nothing but loopback."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_worker_niceness", "0")  # Or other tests would starve its workers.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On any system, this means loopback only.
    # Without this file in the home folder, Ray asks cloud metadata addresses where it is running.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    monkeypatch.setenv("PYTHONUSERBASE", site.getuserbase())
    monkeypatch.setenv("HOME", str(tmp_path))
    # Ray reads those variables as it is imported, which Tianshou has done in this process already.
    with (
        tempfile.TemporaryDirectory() as short,  # A socket's path is limited to about 100 bytes.
        subprocess.Popen([sys.executable, "-c", HEAD, short], stdin=PIPE, stdout=PIPE, text=True) as head,
    ):
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield address


def test_a_sweep_on_ray_survives_a_killed_worker(cluster):
    with start([*command("fragile:KilledOnce", "fragile:broken", "two-step"), "--ray", cluster]) as process:
        printed = process.communicate()[0]
    assert process.returncode == 1, printed
    assert "2 of 3 runs are finished" in printed
    assert "RuntimeError: no licence" in printed
    assert run_of("two-step").finished
    assert_continued_exactly(run_of("KilledOnce"))


def test_each_gpu_task_has_a_new_worker_and_takes_the_gpu_that_it_is_given(cluster):
    with start(
        [*command("fragile:telling"), "--seeds", "0", "1", "--device=cuda:1", "--ray", cluster]
    ) as process:
        printed = process.communicate()[0]
    workers = re.findall(r"failed: RuntimeError: worker (\d+) on cuda$", printed, re.MULTILINE)
    assert len(set(workers)) == 2, printed


def test_a_search_that_is_killed_on_ray_goes_on_to_the_trials_of_an_undisturbed_one(cluster, in_this_process):
    pytest.importorskip("optuna")
    flags = "--trials 3 --batch 2 --prune_at 0.5 --range lr 1e-3 1e-1 log --steps 80 --envs 2 --evaluations 2"
    flags += " --step_per_collect 20 --test_episodes 2 --confirm_seeds"
    arguments = ["search", "--algorithm=ippo", "--environments=quadratic", *flags.split()]
    with start([*arguments, "--out=runs", "--ray", cluster]) as process:
        wait_for(lambda: any(Path("runs/trials/2").rglob("config.yaml")) or process.poll() is not None)
        process.kill()
        printed = process.communicate()[0]
    assert "complete" in printed and not Path("runs/best.yaml").exists(), printed
    wait_for(lambda: not any(Run(each.parent).locked for each in Path("runs").rglob("config.yaml")))

    assert main([*arguments, "--out=runs"]) == main([*arguments, "--out=undisturbed"]) == 0
    record = Path("runs/search.json").read_text()
    assert record == Path("undisturbed/search.json").read_text()
    assert "pruned" in record
