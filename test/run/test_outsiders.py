import pytest

from test.run.outsiders import BiasedVDN, ClippedAdvantage, WeightedSum
from tianshou_marl import evaluate, load_policy, resume, train
from tianshou_marl.cli import main
from tianshou_marl.deploy import load_agents
from tianshou_marl.env.tasks import MatrixGame

PAYOFF = [[0, 1, 0], [2, 3, 5]]
SETTINGS = {"env_kwargs": {"payoff": PAYOFF}, "envs": 4, "evaluations": 2, "test_episodes": 2, "quiet": True}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "settings"),
    [
        ({"algorithm": "qmix", "mixer_class": WeightedSum}, {"eps_end": 1.0}),
        ({"algorithm": BiasedVDN}, {"eps_end": 1.0, "bias": {"hidden_size": 8}}),
        ({"algorithm": ClippedAdvantage}, {"step_per_collect": 40, "policy": {"minibatches": 2}}),
    ],
)
def test_code_from_outside_trains_resumes_evaluates_and_exports(code, settings, tmp_path):
    run = train(env="matrix", out=tmp_path / "run", steps=3000, **code, **settings, **SETTINGS)
    run = resume(run, steps=4000, quiet=True, **code)
    assert run.rows[-1]["env_step"] == 4000
    assert evaluate(run, episodes=2, **code).returns == [5, 5]

    assert main(["export", str(run.path), "--out", str(tmp_path / "agents.safetensors")]) == 0
    views, _ = MatrixGame(PAYOFF).reset()
    agents = load_agents(tmp_path / "agents.safetensors")
    assert [agent.act(views[name]) for name, agent in agents.items()] == [1, 2]


def test_a_network_that_a_policy_needs_has_settings_of_its_own(tmp_path):
    run = train(BiasedVDN, "matrix", out=tmp_path / "run", steps=40, bias={"hidden_size": 8}, **SETTINGS)
    assert load_policy(run, algorithm=BiasedVDN).bias.head[0].out_features == 8
