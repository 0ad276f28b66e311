"""Bringing a run's policy back, and measuring it."""

import math
from contextlib import closing
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import torch

from tianshou_marl._checks import check_count
from tianshou_marl.policy import BasePolicy
from tianshou_marl.run import Run, Weights
from tianshou_marl.trainer._code import ClassChoice, Code, Env
from tianshou_marl.trainer._envs import check_same_team
from tianshou_marl.trainer._gif import record_gif
from tianshou_marl.trainer._playing import Examiner
from tianshou_marl.trainer._recipe import Recipe
from tianshou_marl.trainer._seeds import derive_seed, process_restored
from tianshou_marl.trainer._snapshots import load_all


@dataclass(frozen=True)
class Evaluation:
    """The mean return of greedy episodes, with its 95% interval by Student's t.

    ``metrics`` holds the means of the episodes' ``length`` and of the environment's own metrics.
    """

    mean: float
    interval: tuple[float, float]
    metrics: dict[str, float]
    env_step: int
    returns: list[float] = field(repr=False)

    def __str__(self) -> str:
        low, high = self.interval
        others = "".join(f", {name} {value:.4g}" for name, value in self.metrics.items())
        return (
            f"mean return {self.mean:.4g} (95% interval {low:.4g} to {high:.4g}){others}, over "
            f"{len(self.returns)} episodes with the weights of step {self.env_step:,}"
        )


def load_policy(
    folder: str | PathLike[str],
    *,
    weights: str = "best",
    device: str = "cpu",
    algorithm: ClassChoice | None = None,
    model_class: ClassChoice | None = None,
    mixer_class: ClassChoice | None = None,
) -> BasePolicy:
    """A run's policy with its ``"best"`` or ``"latest"`` weights. It needs no environment.

    Classes of the user's own must be given again, since a folder alone never imports code.
    """
    run = Run(folder)
    # The environment is only named here, and never built.
    code = Code(algorithm, run.config["env"], model_class, mixer_class)
    with process_restored():
        return _restore(run, code, run.weights(weights), device)[1]


def _restore(run: Run, code: Code, weights: Weights, device: str) -> tuple[Recipe, BasePolicy]:
    recipe = Recipe.of_run(run, code, weights.spec, device=device)
    policy = recipe.build_policy()
    load_all(policy, weights)
    policy.eval()
    return recipe, policy


def evaluate(
    folder: str | PathLike[str],
    *,
    episodes: int = 100,
    weights: str = "best",
    seed: int = 0,
    gif: str | PathLike[str] | None = None,
    device: str = "cpu",
    env: Env | None = None,
    algorithm: ClassChoice | None = None,
    model_class: ClassChoice | None = None,
    mixer_class: ClassChoice | None = None,
) -> Evaluation:
    """Play greedy episodes that neither training nor the choice of the best weights has seen.

    Args:
        folder: the run, finished or not.
        episodes: how many to play.
        weights: ``"best"`` or ``"latest"``.
        seed: of the episodes.
        gif: also record one episode into this file.
        device: where the policy runs.
        env: needed if the run's is the user's own, since a folder alone never imports code. The same goes
            for ``algorithm``, ``model_class`` and ``mixer_class``. Another with the same spaces will do.
    """
    check_count("episodes", episodes, 1)
    check_count("seed", seed)
    run = Run(folder)
    saved = run.weights(weights)
    with process_restored():
        recipe, policy = _restore(run, Code(algorithm, env, model_class, mixer_class), saved, device)
        settings = recipe.settings
        torch.set_num_threads(settings.threads)
        count = min(settings.envs, episodes)
        with closing(recipe.environments.vector(count, time_limit=settings.test_time_limit)) as envs:
            check_same_team(envs, saved.spec)
            if gif is not None:
                record_gif(policy, recipe.environments, derive_seed(seed, "gif"), Path(gif))
            returns, metrics = Examiner(policy, envs).play(episodes, derive_seed(seed, "evaluation"))
    from scipy.stats import t

    mean, margin = float(returns.mean()), math.inf
    if episodes > 1:
        margin = float(t.ppf(0.975, episodes - 1) * returns.std(ddof=1) / math.sqrt(episodes))
    return Evaluation(mean, (mean - margin, mean + margin), metrics, saved.env_step, returns.tolist())
