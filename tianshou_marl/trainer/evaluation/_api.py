"""Bringing a run's policy back, and measuring it."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tianshou_marl.config import (
    FITS_ONE_SIZE,
    ClassChoice,
    Components,
    Env,
    GameConfig,
    check_same_actions,
    check_same_team,
    config_of_run,
    derive_seed,
    spec_of,
)
from tianshou_marl.errors import check_count, counted
from tianshou_marl.games import SelfPlayPolicy
from tianshou_marl.net import fits_any_team
from tianshou_marl.run import Run, Weights, flatten
from tianshou_marl.trainer._signals import exits_as_errors
from tianshou_marl.trainer._weights import load_all, start_from
from tianshou_marl.trainer.evaluation._evaluator import Evaluator
from tianshou_marl.trainer.evaluation._gif import record_gif
from tianshou_marl.trainer.evaluation._matches import interval_of
from tianshou_marl.trainer.evaluation._seats import Seat, seats_of
from tianshou_marl.vector import process_restored, watching


@dataclass(frozen=True)
class Evaluation:
    """The mean return of greedy episodes, with its 95% interval by Student's t.

    ``metrics`` holds the means of the episodes' ``length`` and of the environment's own metrics.
    ``agent_returns`` holds the mean of each learning agent's own return, by its name.
    """

    mean: float
    interval: tuple[float, float]
    metrics: dict[str, float]
    env_step: int
    returns: list[float] = field(repr=False)
    agent_returns: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        low, high = self.interval
        others = "".join(f", {name} {value:.4g}" for name, value in self.metrics.items())
        return (
            f"mean return {self.mean:.4g} (95% interval {low:.4g} to {high:.4g}){others}, over "
            f"{counted(len(self.returns), 'episode')} with the weights of step {self.env_step:,}"
        )


def load_policy(
    folder: str | PathLike[str],
    *,
    weights: str = "best",
    device: str = "cpu",
    env: Env | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    algorithm: ClassChoice | None = None,
    model_class: ClassChoice | None = None,
    mixer_class: ClassChoice | None = None,
    teams: Mapping[str, Any] | None = None,
) -> Any:
    """A run's policy with its ``"best"`` or ``"latest"`` weights. It needs no environment.

    Classes of the user's own must be given again, since a folder alone never imports code. Given an ``env``
    or ``env_kwargs``, as `evaluate` takes them, agents that read sets of units come at that team's size.
    A run with teams gives a `GamePolicy`, with each team's in ``policies``; self-play, a `SelfPlayPolicy`.
    """
    run = Run(folder)
    # Unless another is asked for, the environment is only named here, and never built.
    is_elsewhere = bool(env or env_kwargs)
    code = Components(algorithm, env if is_elsewhere else run.config["env"], model_class, mixer_class)
    with process_restored():
        return _restore(
            run, code, run.weights(weights), is_elsewhere, env_kwargs, teams=teams, device=device
        )[1]


def _restore(
    run: Run, code: Components, weights: Weights, is_elsewhere: bool, env_kwargs: Any, **changes: Any
) -> tuple[Any, Any]:
    changes.update(flatten({"env_kwargs": env_kwargs}))
    resolved: Any = config_of_run(run, code, weights.game or weights.spec.to_dict(), **changes)
    policy = resolved.build_policy()
    load_all(policy, weights)
    if is_elsewhere:
        with closing(resolved.environments.vector(1)) as envs:
            team = spec_of(envs)
            if weights.game:
                check_same_team(envs, resolved.spec, learns=False)
            elif not fits_any_team(policy.model):
                check_same_team(envs, weights.spec, learns=False, remedy=FITS_ONE_SIZE)
            elif team != weights.spec:
                check_same_actions(team, weights.spec)
                resolved = config_of_run(run, code, team.to_dict(), **changes)
                policy = resolved.build_policy()
                start_from(policy, weights, str(run.path), learns=False)
    policy.eval()
    return resolved, policy


def evaluate(
    folder: str | PathLike[str],
    *,
    episodes: int = 100,
    weights: str = "best",
    seed: int = 0,
    gif: str | PathLike[str] | None = None,
    device: str = "cpu",
    workers: int | None = None,
    env: Env | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    algorithm: ClassChoice | None = None,
    model_class: ClassChoice | None = None,
    mixer_class: ClassChoice | None = None,
    teams: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Play greedy episodes that neither training nor the choice of the best weights has seen.

    In a run with several teams, each learner meets the run's fixed opponents in its share of the episodes,
    and ``metrics`` has each seat's return. To choose the opponent, use `play`.

    Args:
        folder: the run, finished or not.
        episodes: how many to play.
        weights: ``"best"`` or ``"latest"``.
        seed: of the episodes.
        gif: also record one episode into this file.
        device: where the policy runs.
        workers: processes that step the environments; by default as in training.
        env: needed if the run's is the user's own, since a folder alone never imports code. The same goes
            for ``algorithm``, ``model_class``, ``mixer_class`` and ``teams``. Another with the same
            observations and actions will do, and so will one of another size, if the agents read sets of
            units.
        env_kwargs: replace those of the run's that have the same names.
    """
    check_count("episodes", episodes, 1)
    check_count("seed", seed)
    run = Run(folder)
    saved = run.weights(weights)
    with process_restored(), exits_as_errors(), watching():
        code = Components(algorithm, env, model_class, mixer_class)
        resolved, policy = _restore(
            run, code, saved, bool(env or env_kwargs), env_kwargs, teams=teams, device=device, workers=workers
        )
        torch.set_num_threads(resolved.settings.threads)
        settings, is_game = resolved.settings, isinstance(resolved, GameConfig)
        seats = (
            seats_of(resolved, policy)
            if is_game
            else [Seat("", "", policy, policy.spec, resolved.environments)]
        )
        if gif is not None:
            if isinstance(policy, SelfPlayPolicy):
                policy.pool_share = 0
            record_gif(policy, resolved.environments, derive_seed(seed, "gif"), Path(gif))
        played = {}
        for number, seat in enumerate(seats[:episodes]):
            count = len(range(number, episodes, len(seats)))
            with closing(Evaluator(seat.policy, seat.environments, settings, count, seat.spec)) as evaluator:
                played[seat.team] = evaluator.play(count, derive_seed(seed, "evaluation"))
    by_seat, of_seats, of_agents, _ = zip(*played.values(), strict=True)
    returns, own = (
        np.concatenate(by_seat),
        {name: value for each in of_agents for name, value in each.items()},
    )
    metrics = {name: float(np.mean([each.get(name, 0) for each in of_seats])) for name in of_seats[0]}
    metrics.update({f"{team}_return": float(each[0].mean()) for team, each in played.items() if team})
    return Evaluation(
        float(returns.mean()), interval_of(returns), metrics, saved.env_step, returns.tolist(), own
    )
