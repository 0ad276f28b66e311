"""Run a row's command, and keep its curve in a small file."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.__main__ import processor
from results.plan import RACES, Row
from tianshou_marl import evaluate
from tianshou_marl.run import Run

FOLDER = Path(__file__).parent / "runs"
# JAX uses every core that it can see, whatever --cores says.
_ONE_CORE = ["taskset", "--cpu-list", "0"]


def file_of(row: Row, seed: int) -> Path:
    return FOLDER / f"{row.name}-seed{seed}.json"


def recorded(row: Row) -> dict[int, dict]:
    files = {seed: file_of(row, seed) for seed in range(row.seeds)}
    return {seed: json.loads(path.read_text()) for seed, path in files.items() if path.is_file()}


def measure(row: Row, seed: int, device: str = "cpu") -> None:
    bare = [_bare_speed(row)] if row in RACES else []
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as empty:
        command = [sys.executable, "-m", "tianshou_marl", *row.arguments, "--seed", str(seed)]
        command += ["--env_kwargs", row.env_kwargs] if row.env_kwargs else []
        if bare:
            command = [*_ONE_CORE, "env", f"JAX_COMPILATION_CACHE_DIR={empty}", *command]
        began = time.monotonic()
        subprocess.run([*command, "--cores", "1", "--device", device, "--out", folder, "--quiet"], check=True)
        seconds, tests = time.monotonic() - began, Run(folder).evaluations
        elsewhere = row.also_played and evaluate(folder, env=row.also_played, weights="latest")
    # The run's clock misses the imports before it and the saving after it. Both are counted as start-up.
    missed = seconds - tests[-1]["wall_time"]
    result = {
        "processor": processor() if device == "cpu" else torch.cuda.get_device_name(device),
        "steps": [test["env_step"] for test in tests],
        "seconds": [round(missed + test["wall_time"], 1) for test in tests],
        "values": [round(test[row.metric], 3) for test in tests],
    }
    if elsewhere:
        result["also_played"] = round(elsewhere.metrics[row.metric.removeprefix("test_")], 3)
    if bare:
        result["bare_steps_per_second"] = round(statistics.harmonic_mean([*bare, _bare_speed(row)]))
    file_of(row, seed).parent.mkdir(parents=True, exist_ok=True)
    file_of(row, seed).write_text(json.dumps(result) + "\n")


def _bare_speed(row: Row) -> float:
    return float(subprocess.check_output([*_ONE_CORE, sys.executable, "-m", "results.bare", row.name]))
