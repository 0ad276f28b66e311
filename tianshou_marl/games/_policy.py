"""The policies of a game's teams, as the one policy that Tianshou's collectors and trainers take."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer

from tianshou_marl._compat import EXPLORATION_HOOK, HostPolicy, as_batch, told_of_training, update_result
from tianshou_marl.data.collector import Choice, actor_for
from tianshou_marl.errors import BadTypeError, BadValueError
from tianshou_marl.games._buffer import GameBuffer, Results, by_seat
from tianshou_marl.games._frozen import FrozenPolicy
from tianshou_marl.games._pool import LEARNER
from tianshou_marl.net import to_array
from tianshou_marl.policy import BasePolicy, Needs, own_generator
from tianshou_marl.spec import GameSpec, TeamSpec, Tree, map_leaves, seat_difference


class GamePolicy(HostPolicy):
    """Each team's own policy, in place of Tianshou's ``MultiAgentPolicyManager``. Use it with a `GameBuffer`.

    A team's policy is shown only that team's observations, and only in the worlds where it is due.

    Args:
        spec: the game, from ``GameEnv.game_spec``.
        policies: by the team's name, a policy that was built from ``spec.teams[name]``, a `FrozenPolicy`, or
            ``"random"``. They stay in ``policies``, and those that learn are also in ``learners``.
    """

    def __init__(self, spec: GameSpec, policies: Mapping[str, BasePolicy | Literal["random"]]) -> None:
        _check_game(spec)
        super().__init__(spec.actions.team_space())
        self.spec = spec
        #: The numbers of the teams that each policy plays for.
        self.seats = self._seat(policies)
        self.policies = {name: policies[name] for name in self.seats}
        #: Those with networks, which an acting copy must follow.
        self._team_policies = {
            name: each for name, each in self.policies.items() if not isinstance(each, str)
        }
        self.learners = {
            name: each for name, each in self._team_policies.items() if not isinstance(each, FrozenPolicy)
        }
        for name, policy in self._team_policies.items():
            self.add_module(self.key_of(name), policy)
        kinds = {each.needs.data for each in self.learners.values()} - {None}
        self.needs = Needs(kinds.pop() if len(kinds) == 1 else None)
        self._is_mixed = len(kinds) > 1
        self._rng = own_generator()

    def _seat(self, policies: Mapping[str, Any]) -> dict[str, list[int]]:
        teams = self.spec.teams
        if not isinstance(policies, Mapping) or policies.keys() != teams.keys():
            raise BadValueError(f"policies must be a dict with an entry for each of the teams {list(teams)}.")
        for name, policy in policies.items():
            if isinstance(policy, BasePolicy):
                check_fits(policy, name, self.spec)
            elif policy != "random":
                raise BadTypeError(
                    f"The policy of {name!r} is {policy!r:.80}. Give one of tianshou_marl.policy, a "
                    "FrozenPolicy or 'random'. A function, or one of Tianshou's own through as_opponent, "
                    "goes into GameEnv's `others`."
                )
        learners = [each for each in policies.values() if not isinstance(each, str | FrozenPolicy)]
        if len(set(learners)) < len(learners):
            raise BadValueError("Two teams have the same policy. For that, use SelfPlayPolicy(spec, policy).")
        return {name: [number] for number, name in enumerate(teams)}

    def key_of(self, name: str) -> str:
        """The name under which a policy's tensors are in ``state_dict()``."""
        return self.spec.keys[self.seats[name][0]]

    def teams_of(self, name: str) -> dict[str, TeamSpec]:
        """The teams that a policy plays for."""
        teams = list(self.spec.teams.items())
        return dict(teams[seat] for seat in self.seats[name])

    @property
    def device(self) -> torch.device:
        return next((each.device for each in self._team_policies.values()), torch.device("cpu"))

    # Acting

    def forward(self, batch: Batch, state: Any = None, **kwargs: Any) -> Batch:
        """The game's action for ``batch.obs``.

        The state keeps each seat's memory, and what its buffer must be given once its step closes.
        """
        obs, before = map_leaves(to_array, batch.obs), {} if state is None else map_leaves(to_array, state)
        if not isinstance(obs, dict) or "due" not in obs:
            raise BadTypeError(
                "This is not a game's observation. Wrap each environment: GameEnv(env, teams)."
            )
        actions, players = self.spec.actions, self._line_up(obs["step"], before.get("players"))
        act = np.zeros((len(players), *actions.shape), actions.dtype)
        after = {**before, "players": players}
        for name, seats in self.seats.items():
            key, is_due, seated = self.key_of(name), obs["due"][:, seats].ravel(), players[:, seats].ravel()
            if not is_due.any():
                continue
            seen = _zipped([obs[self.spec.keys[seat]] for seat in seats])
            kept = map_leaves(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]).copy(), before.get(key, {}))
            for number in sorted(set(seated[is_due].tolist())):
                rows = np.flatnonzero(is_due & (seated == number))
                own = seen if len(rows) == len(is_due) else _take(seen, rows)
                choice = self._choose(name, number, own, _take(kept.get("memory", {}), rows) or None)
                new = {"act": choice.act, "memory": choice.memory or {}, "extras": choice.extras}
                _put(kept, rows, len(is_due), new)
            kept = map_leaves(lambda leaf: leaf.reshape(len(act), -1, *leaf.shape[1:]), kept)
            chosen, after[key] = kept.pop("act"), kept
            for place, seat in enumerate(seats):
                actions.put(act, seat, chosen[:, place])
        after = {key: each for key, each in after.items() if len(each)}
        stored = {key: after[key]["extras"] for key in self.spec.keys if "extras" in after.get(key, ())}
        # The stock collectors clear the state in place when an episode ends.
        stored = map_leaves(np.copy, {**stored, "players": players})
        return as_batch({"act": act, "state": after, "policy": stored})

    def _line_up(self, steps: np.ndarray, players: np.ndarray | None) -> np.ndarray:
        """Who sits in each seat of each world."""
        return np.full((len(steps), len(self.spec.teams)), LEARNER)

    def _player(self, name: str, number: int) -> Any:
        return self.policies[name]

    def _choose(self, name: str, number: int, obs: Tree, memory: Any) -> Choice:
        player = self._player(name, number)
        if isinstance(player, str):
            act = self.spec.teams[name].actions.random(self._rng, obs["mask"])
            return Choice(act, act, None, {})
        with told_of_training(player, like=self):
            return actor_for(player, explore=False).choose(obs, {}, memory, np.arange(len(obs["step"])))

    def exploration_noise(self, act: np.ndarray, batch: Batch) -> np.ndarray:
        """Each policy explores in its own way, in every seat that it or an earlier self has."""
        act, actions = np.array(act), self.spec.actions
        for name, policy in self._team_policies.items():
            for seat in self.seats[name]:
                if len(rows := np.flatnonzero(batch.obs.due[:, seat])):
                    own = as_batch({"obs": _take(batch.obs[self.spec.keys[seat]], rows)})
                    noisy = getattr(policy, EXPLORATION_HOOK)(actions.part(act[rows], seat), own)
                    actions.put(act, seat, to_array(noisy), rows)
        return act

    def set_eps(self, eps: float) -> None:
        """Set every learner's chance of a random allowed action."""
        for policy in self.learners.values():
            policy.set_eps(eps)

    @contextmanager
    def greedy(self) -> Iterator[None]:
        """Within this block every learner takes its best action."""
        with ExitStack() as stack:
            for policy in self.learners.values():
                stack.enter_context(policy.greedy())
            yield

    # Learning

    def update(self, sample_size: Any = 0, buffer: Any = None, **options: Any) -> Mapping[str, float]:
        """Update each learner from its own buffer. Its metrics come under its name, as in ``prey_loss``."""
        if isinstance(sample_size, ReplayBuffer):  # Tianshou 2's order
            sample_size, buffer = buffer or 0, sample_size
        if not isinstance(buffer, GameBuffer):
            raise BadTypeError(
                "Each team learns from a buffer of its own. Give the training collector "
                "tianshou_marl.games.GameBuffer(policy, total_size, envs)."
            )
        if self._is_mixed:
            raise BadTypeError(
                "One of Tianshou's trainers cannot serve both replay and rollouts. Use tianshou_marl.train, "
                "or update each of policy.learners from buffer.buffers[name] in a loop of your own."
            )
        metrics = self.review(buffer.take_results())
        for name, policy in self.learners.items():
            if len(own := buffer.buffers[name]):
                metrics.update(self.named(name, policy.update(sample_size, own, **options)))
        return update_result(metrics, 0.0)

    def learn(self, batch: Batch, **options: Any) -> dict[str, float]:
        raise BadTypeError("A game has no batch of its own. Call update(sample_size, buffer).")

    def named(self, name: str, metrics: Mapping[str, float]) -> dict[str, float]:
        """A learner's metrics, as the game logs them."""
        return {f"{name}_{key}": value for key, value in metrics.items()}

    def review(self, results: Results) -> dict[str, float]:
        """Take in the latest games, and give any metrics of them."""
        return {}

    def get_extra_state(self) -> dict[str, Any]:
        return {"rng": self._rng.bit_generator.state}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state = state["rng"]


def _check_game(spec: object) -> None:
    if not isinstance(spec, GameSpec):
        raise BadTypeError(
            f"The first argument is a game's spec, not {spec!r:.80}. Pass GameEnv(env).game_spec."
        )


def check_fits(policy: BasePolicy, name: str, spec: GameSpec) -> None:
    if difference := seat_difference(policy.spec, spec.teams[name]):
        raise BadValueError(
            f"The policy for {name!r} was built for another team: {difference}. Build it from "
            f"game_spec.teams[{name!r}]."
        )


def _zipped(trees: list[Any]) -> Any:
    if isinstance(trees[0], dict):
        return {key: _zipped([tree[key] for tree in trees]) for key in trees[0]}
    return by_seat(trees)


def _take(tree: Any, rows: np.ndarray) -> Any:
    return map_leaves(lambda leaf: leaf[rows], tree)


def _put(tree: Tree, rows: np.ndarray, count: int, new: Any) -> None:
    """Write ``new`` into some of the ``count`` rows of ``tree``, which gains the entries that it lacks."""
    for key, value in new.items():
        if not hasattr(value, "items"):
            array = to_array(value)
            if key not in tree:
                tree[key] = np.zeros((count, *array.shape[1:]), array.dtype)
            tree[key][rows] = array
        elif len(value.keys()):
            _put(tree.setdefault(key, {}), rows, count, value)
