"""The returns of VMAS's own scripted teams: ``python -m results.heuristics``. It needs cvxpylayers."""

import importlib
import json
from pathlib import Path

import torch

from results.plan import LIMITED, SCENARIOS
from tianshou_marl.env._benchmarks import published_scale

FILE = Path(__file__).with_suffix(".json")


def scripted_return(scenario: str, episodes: int = 256) -> list[float]:
    """The mean and standard error of the team's return, on the scale of ``train``, in the bare simulator."""
    import vmas

    script = importlib.import_module(f"vmas.scenarios.{scenario}").HeuristicPolicy(continuous_action=True)
    env = vmas.make_env(scenario, episodes, seed=0, **json.loads(LIMITED))
    pool = torch.mean if published_scale(f"vmas:{scenario}") else torch.sum
    views, returns, is_playing = env.reset(), torch.zeros(episodes), torch.ones(episodes, dtype=torch.bool)
    while is_playing.any():
        # Navigation's solver can overshoot the bounds by its tolerance, which VMAS refuses.
        actions = [
            script.compute_action(view, agent.u_range).clamp(-agent.u_range, agent.u_range)
            for view, agent in zip(views, env.agents, strict=True)
        ]
        views, rewards, done, _ = env.step(actions)
        returns += is_playing * pool(torch.stack(rewards), 0)
        is_playing &= ~done
    return [round(float(figure), 2) for figure in (returns.mean(), returns.std() / episodes**0.5)]


if __name__ == "__main__":
    FILE.write_text(json.dumps({scenario: scripted_return(scenario) for scenario in SCENARIOS}) + "\n")
