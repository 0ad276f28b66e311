"""make_env."""

import subprocess
import sys

import pytest

from tianshou_marl.env import is_builtin_name, make_env

MODULE = """
import gymnasium as gym
from tianshou_marl.env import TeamEnv

def raw(**kwargs):
    return gym.make("CartPole-v1", **kwargs)

def team():
    return TeamEnv(raw(), time_limit=7, metrics=["x"])

size = 3
gym.register("Mine-v0", raw)
"""


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    import gymnasium as gym

    (tmp_path / "my_world.py").write_text(MODULE)
    (tmp_path / "my_broken.py").write_text("import a_missing_dependency")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    yield
    sys.modules.pop("my_world", None)
    gym.registry.pop("Mine-v0", None)


@pytest.mark.parametrize("name", ["mpe/simple_spread-v4", "mpe/simple_spread_v4"])
def test_arguments_are_split_between_the_team_and_the_environment(name):
    spec = make_env(name, N=4, max_cycles=9, learners=["agent_1", "agent_3"]).team_spec
    assert (spec.agents, spec.max_episode_steps) == (("agent_1", "agent_3"), 9)


def test_built_in_tasks_and_bare_gymnasium_ids():
    assert make_env("two-step").team_spec.n_agents == 2
    assert make_env("Foraging-5x5-3p-1f-v3").team_spec.n_agents == 3


def test_a_module_in_the_working_directory(own_module):
    assert make_env("my_world:raw", max_episode_steps=5).team_spec.max_episode_steps == 5
    assert make_env("my_world:Mine-v0").team_spec.n_agents == 1
    env = make_env("my_world:team", global_state="none")
    assert (env.team_spec.max_episode_steps, env.team_spec.state[0].shape) == (7, (1,))
    assert env.reset()[1]["metrics"] == {"x": 0}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("predator_prey", "Did you mean 'predator-prey'"),
        ("mpe/simple_spread-v3", "Did you mean 'mpe/simple_spread-v4'"),
        ("simple_spread", "Did you mean 'mpe/simple_spread-v4'"),
        ("rware:rware-tiny-2ag-v1", "Did you mean 'rware:rware-tiny-2ag-v2'"),
        ("lbforageing:Foraging-5x5-2p-1f-v3", "Did you mean 'lbforaging:Foraging-5x5-2p-1f-v3'"),
        ("my_world:teem", "Did you mean 'my_world:team'"),
        ("my_wrld:team", "Did you mean 'my_world:team'"),
        ("my_world:size", "not callable"),
        ("my_world.py:team", "write 'envs.grid:make'"),
        ("my_broken:make", "No module named 'a_missing_dependency'"),
        ("vmas:balance", "make_batched_env"),
        ("???", "Names look like"),
    ],
)
def test_a_mistaken_name(own_module, name, message):
    with pytest.raises((ValueError, TypeError, ImportError), match=message):
        make_env(name)


@pytest.mark.parametrize(
    ("package", "name", "command"),
    [
        ("mpe2", "mpe/simple_spread-v4", r"pip install 'tianshou-marl\[mpe\]'"),
        ("rware", "rware:rware-tiny-2ag-v2", r"pip install 'tianshou-marl\[rware\]'"),
        ("smac.env", "smac:3m", "oxwhirl/smac"),
        ("pettingzoo.sisl.pursuit.pursuit", "sisl/pursuit-v6", r"tianshou-marl\[pettingzoo\]"),
    ],
)
def test_a_missing_package_gets_its_install_command(monkeypatch, package, name, command):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=command):
        make_env(name)


def test_which_names_are_safe_to_take_from_a_file():
    safe = ["memory", "mpe/simple_spread-v4", "rware:rware-tiny-2ag-v2", "vmas:balance", "jaxmarl:smax/3m"]
    assert all(map(is_builtin_name, safe))
    unsafe = ["my_world:team", "rware.warehouse:Warehouse", "rware:my_world:Mine-v0", "GymV26Environment-v0"]
    assert not any(map(is_builtin_name, unsafe))


def test_environments_load_without_torch_or_tianshou():
    code = "import sys, tianshou_marl.env; assert not {'torch', 'tianshou', 'numba'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
