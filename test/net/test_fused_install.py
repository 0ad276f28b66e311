"""Loading the kernels: lazily, from the cache, with nowhere to write, and for other processors."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tianshou_marl
from test.tiers import represented

ROOT = Path(__file__).parents[2]
RUN_A_NETWORK = """
import sys, torch
from tianshou_marl.net import AgentNet
from tianshou_marl.spec import Field, TeamSpec

fields = (Field("obs", "vector", (2,)),)
net = AgentNet(TeamSpec(("a",), (2,), fields, fields, (0,)))
assert "numba" not in sys.modules
obs = {"obs": torch.ones(1, 1, 2), "last_action": torch.tensor([[0]]), "alive": torch.tensor([[True]])}
net(obs).values.sum().backward()
"""
REPORT_CACHE = """
from tianshou_marl.net.kernels._unroll import forward
print(forward.stats.cache_path is not None, len(forward.stats.cache_hits))
"""


def run(code, folder, **variables):
    inherited = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    command, environment = [sys.executable, "-c", code], {**inherited, **variables}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture
def install(tmp_path):
    package = Path(tianshou_marl.__file__).parent
    shutil.copytree(package, tmp_path / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


@pytest.mark.slow
def test_the_environment_variable_keeps_numba_unloaded():
    assert run(RUN_A_NETWORK + "print('numba' in sys.modules)", ROOT, TIANSHOU_MARL_REFERENCE="1") == "False"


@pytest.mark.slow
def test_a_kernel_is_cached_until_a_file_that_it_calls_changes(install):
    code = "from tianshou_marl.net.kernels._matrices import rectify; print(len(rectify.stats.cache_hits))"
    assert [run(code, install), run(code, install)] == ["0", "1"]
    with (install / "tianshou_marl/net/kernels/_activations.py").open("a") as file:
        file.write("# changed\n")
    assert run(code, install) == "0"


@pytest.mark.slow
def test_it_runs_with_nowhere_to_write(install):
    # A file in the way of each folder stops even root, whom permissions would not.
    blocked = install / "tianshou_marl/net/kernels/__pycache__"
    blocked.touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(blocked / "home"))
    assert run(RUN_A_NETWORK + REPORT_CACHE, install, **homes) == "False 0"


@pytest.mark.slow
@pytest.mark.parametrize(("features", "lanes"), represented([("+sse2", 4), ("+avx512f", 16)], ("+sse2", 4)))
def test_the_paths_agree_at_other_vector_widths(features, lanes, install):
    """LLVM splits or joins vectors to suit the real processor, so any width runs anywhere."""
    vectors = install / "tianshou_marl/net/kernels/_vectors.py"
    vectors.write_text(vectors.read_text().replace("_FEATURES = ", f"_FEATURES = [{features!r}] or ", 1))
    tests = shutil.copy(ROOT / "test/net/test_fused.py", install)
    shutil.copy(ROOT / "test/conftest.py", install)
    code = (
        "import pytest, sys\nfrom tianshou_marl.net.kernels._vectors import LANES\n"
        f"assert LANES == {lanes}\nsys.exit(pytest.main([{tests!r}, '-k', 'every_gradient or large_team']))"
    )
    assert " passed" in run(code, install)
