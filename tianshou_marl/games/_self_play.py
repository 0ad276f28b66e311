"""One policy in every seat of a game."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tianshou_marl.errors import BadTypeError, BadValueError, check_choice, check_count, check_number
from tianshou_marl.games._buffer import Results
from tianshou_marl.games._frozen import FrozenPolicy
from tianshou_marl.games._policy import GamePolicy, check_fits
from tianshou_marl.games._pool import LEARNER, Opponents, Pool
from tianshou_marl.policy import BasePolicy
from tianshou_marl.spec import GameSpec, seat_difference


class SelfPlayPolicy(GamePolicy):
    """One policy in every seat of a symmetric game, against itself and the earlier selves in its ``pool``.

    In a game against a snapshot, the learner takes one seat at random, and learns only from that seat.

    Args:
        spec: the game, from ``GameEnv.game_spec``. Its teams must have the same spaces.
        policy: the ``learner``, built from any team's spec.
        pool_size: the most snapshots that are kept.
        snapshot_steps: the game's steps between two snapshots.
        pool_share: the share of the games that are played against a snapshot.
        opponents: "even" draws all snapshots alike, and "hard" favours those that the learner loses to.
    """

    def __init__(
        self,
        spec: GameSpec,
        policy: BasePolicy,
        *,
        pool_size: int = 32,
        snapshot_steps: int = 5_000,
        pool_share: float = 0.5,
        opponents: Opponents = "even",
    ) -> None:
        check_count("pool_size", pool_size, 1)
        check_count("snapshot_steps", snapshot_steps, 1)
        check_number("pool_share", pool_share, 0, 1)
        check_choice("opponents", opponents, ("even", "hard"))
        super().__init__(spec, {"learner": policy})
        self.snapshot_steps, self.pool_share, self.opponents = snapshot_steps, pool_share, opponents
        self.pool, self.env_step = Pool(policy, pool_size), 0

    @property
    def learner(self) -> BasePolicy:
        return self.learners["learner"]

    def _seat(self, policies: Mapping[str, Any]) -> dict[str, list[int]]:
        check_symmetric(self.spec)
        if not isinstance(policy := policies["learner"], BasePolicy) or isinstance(policy, FrozenPolicy):
            raise BadTypeError(f"Self-play needs one of tianshou_marl.policy to learn, not {policy!r:.80}.")
        check_fits(policy, next(iter(self.spec.teams)), self.spec)
        return {"learner": list(range(len(self.spec.teams)))}

    def _line_up(self, steps: np.ndarray, players: np.ndarray | None) -> np.ndarray:
        players = super()._line_up(steps, None) if players is None else players.copy()
        if len(new := np.flatnonzero(steps == 0)):
            players[new] = LEARNER
            opponent = self.pool.next_opponent(players.max(1)[steps.argsort()], self.opponents, self._rng)
            new = new[self._rng.random(len(new)) < self.pool_share]
            players[new] = opponent
            players[new, self._rng.integers(players.shape[1], size=len(new))] = LEARNER
        return players

    def _player(self, name: str, number: int) -> BasePolicy:
        if number == LEARNER:
            return self.learner
        player, own = self.pool.player(number), vars(self.learner)
        if player.training != own["training"]:
            player.train(own["training"])
        vars(player).update({key: own[key] for key in ("_rng", "_greedy")})
        return player

    def named(self, name: str, metrics: Mapping[str, float]) -> dict[str, float]:
        return dict(metrics)

    def review(self, results: Results) -> dict[str, float]:
        if len(results.players):
            self.pool.note(results.players, results.returns)
        before, self.env_step = self.env_step, self.env_step + results.steps
        if self.env_step // self.snapshot_steps > before // self.snapshot_steps:
            self.pool.add(self.learner, self.env_step)
        return {"rating": float(self.pool.ratings[self.pool.steps.argmax()])}

    def get_extra_state(self) -> dict[str, Any]:
        return {**super().get_extra_state(), "env_step": self.env_step}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self.env_step = state["env_step"]


def check_symmetric(spec: GameSpec) -> None:
    (name, first), *others = spec.teams.items()
    if not others:
        raise BadValueError(f"Self-play needs two or more seats, and {name!r} is the only one. Leave it out.")
    for other, team in others:
        if difference := seat_difference(first, team) or (
            first.state != team.state and "their states differ"
        ):
            named = {key: key for key in spec.teams}
            raise BadValueError(
                f"Self-play needs sides with the same spaces, and {name!r} and {other!r} are unlike: "
                f"{difference}. Leave self_play out and give each side a policy of its own, as in "
                f"teams={named}."
            )
