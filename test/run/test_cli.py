import fcntl
import os
import pty
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest

import tianshou_marl
from test.run.teams import outcome
from tianshou_marl.cli import main
from tianshou_marl.run import Run


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from tianshou_marl.cli import main\n"
        "main(['--help']); main(['train', '--help'])\n"
        "assert not {'torch', 'tianshou', 'numba', 'numpy'} & set(sys.modules)"
    )
    home = Path(tianshou_marl.__file__).parents[1]
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=home, text=True)
    assert all(
        word in printed for word in ("resume", "sweep", "--steps", "--eps_end", "--repeat_per_collect")
    )


def test_an_algorithms_help_comes_from_its_constructors(capsys):
    assert main(["train", "test.run.teams:Noisy", "--help"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "--policy.jitter JITTER the size of the noise on the targets" in printed
    assert "--policy.td_lambda" in printed and "--model.core" in printed and "--mixer." not in printed


def test_flags_override_the_file_and_the_users_environment_is_found_here(capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("my_own_env.py").write_text("from test.run.teams import Drift as make")
    Path("a.yaml").write_text("lr: 1e-3\nseed: 3\nevaluations: 1\npolicy: {tau: 0.5, td_lambda: 0.1}")
    flags = (
        "--steps 4e1 --seed=4 --policy.tau 0.25 --model.sharing none --env_kwargs.length 3 --out a --quiet"
    )
    assert main(f"train vdn --config a.yaml my_own_env:make {flags}".split()) == 0
    config = Run("a").config
    assert (config["steps"], config["seed"], config["lr"], config["env_kwargs"]) == (
        40,
        4,
        1e-3,
        {"length": 3},
    )
    assert (config["policy"]["tau"], config["policy"]["td_lambda"], config["model"]["sharing"]) == (
        0.25,
        0.1,
        "none",
    )

    assert main(["eval", "a"]) == 1
    assert capsys.readouterr().err.startswith("error: a/config.yaml uses 'my_own_env:make'")
    assert main(["resume", "a", "--steps", "60", "--env", "my_own_env:make"]) == 0
    assert main(["eval", "a", "--episodes", "4", "--env", "my_own_env:make"]) == 0
    assert "95% interval" in capsys.readouterr().out
    assert main(["eval", "a", "--gif", "a.gif", "--env", "my_own_env:make"]) == 1
    assert "render_mode" in capsys.readouterr().err


def test_a_runs_config_repeats_it_and_a_terminal_gets_a_bar(trained, monkeypatch):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
    with open(terminal, "w") as stdout, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        assert main(["train", "--config", str(trained.path / "config.yaml"), "--out", "again"]) == 0
        shown = os.read(screen, 10_000).decode()
    os.close(screen)
    assert "%|" in shown and "steps/s" in shown
    assert outcome(Run("again")) == outcome(trained)


def test_mistyped_commands_and_flags(capsys):
    assert main(["trian"]) == 2
    for words in ("eval a --episode 3", "train qmix", "train qmix matrix --steps"):
        with pytest.raises(SystemExit, match="2"):
            main(words.split())
    printed = capsys.readouterr().err
    assert all(part in printed for part in ("'train'?", "'--episodes'?", "an environment", "needs a value"))
