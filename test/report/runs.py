"""Run folders with curves of our choosing."""

import json

import yaml


def write_run(folder, returns, *, pace=0.01, **config):
    """``returns`` is by step, and each step takes ``pace`` seconds. By default the last is the run's end."""
    identity = {"format": 1, "algorithm": "vdn", "env": "memory", "env_kwargs": {}, "seed": 0}
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(
        yaml.safe_dump({**identity, "steps": max(returns, default=1), **config})
    )
    rows = [
        {"env_step": step, "wall_time": step * pace, **columns}
        for step, value in returns.items()
        for columns in ({"loss": 1.0}, {"test_return": value, "test_win": value / 100})
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder
