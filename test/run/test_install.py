"""The installed package trains, away from the checkout. Its dependencies are this interpreter's."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from test.tiers import represented
from tianshou_marl.run import Run

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]


def call(*words, **options):
    subprocess.run([str(word) for word in words], check=True, **options)


@pytest.mark.parametrize("source", represented(["wheel", "git"], "wheel"))
def test_it_trains_once_installed(source, tmp_path):
    copy, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(CHECKOUT / "tianshou_marl", copy / "tianshou_marl")
    for file in filter(Path.is_file, CHECKOUT.iterdir()):
        if file.name != ".git":  # a file, in a linked work tree
            shutil.copy(file, copy)
    if source == "wheel":
        call(sys.executable, "-m", "pip", "wheel", *OFFLINE, copy)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-C", copy]
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
            call(*git, *words)
        package = f"git+{copy.as_uri()}"
    call(sys.executable, "-m", "pip", "install", *OFFLINE, "--target", site, package)
    shutil.rmtree(copy)

    Path("mine.py").write_text(
        "import tianshou_marl\n"
        "from tianshou_marl.env.tasks import TwoStepGame as make\n"
        f"assert tianshou_marl.__file__.startswith({str(site)!r})\n"
    )
    command = "train qmix mine:make --steps 200 --test_episodes 2 --out a"
    # A new copy would spend most of the test compiling its kernels.
    variables = {**os.environ, "PYTHONPATH": str(site), "TIANSHOU_MARL_REFERENCE": "1"}
    call(site / "bin/tianshou-marl", *command.split(), env=variables)
    assert Run("a").finished and len(Run("a").evaluations) > 10
