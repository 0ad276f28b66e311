"""Greedy episodes, which leave the policy as they found it."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import numpy as np

from tianshou_marl._compat import Collected
from tianshou_marl.config import EnvFactory, Settings, check_same_team, derive_seed
from tianshou_marl.data.collector import RewardRecorder, Snapshot, drawing_from, load_snapshot, take_snapshot
from tianshou_marl.policy import BasePolicy
from tianshou_marl.run import AGENT_RETURN
from tianshou_marl.spec import TeamSpec
from tianshou_marl.trainer._episodes import Episodes
from tianshou_marl.trainer._journal import Entry, Journal, packed, unpacked
from tianshou_marl.vector import Aside, Call, seed_globals


@contextmanager
def acting_greedily(policy: BasePolicy) -> Iterator[None]:
    was_training = policy.training
    policy.eval()
    try:
        with policy.greedy():
            yield
    finally:
        policy.train(was_training)


class Evaluator(Episodes):
    """Has as many environments as the run, or as ``episodes`` if that is fewer.

    ``seat`` is the team that the policy plays for, if that is not the one that it was built from.
    """

    _is_training = False

    def __init__(
        self,
        policy: BasePolicy,
        factory: EnvFactory,
        settings: Settings,
        episodes: int,
        seat: TeamSpec | None = None,
    ) -> None:
        self._seat = seat or policy.spec
        seed_globals(derive_seed(settings.seed, "test environments"))
        with ExitStack() as on_failure:
            envs = factory.vector(min(settings.envs, episodes), settings.workers, settings.test_time_limit)
            check_same_team(on_failure.enter_context(closing(envs)), self._seat, learns=False)
            super().__init__(policy, envs, None, settings.rebuild_envs)
            on_failure.pop_all()

    def play(
        self, episodes: int, seed: int, snapshot: Snapshot | None = None
    ) -> tuple[np.ndarray, dict[str, float], dict[str, float], Entry]:
        """Each episode's return, and the means of their lengths and metrics, and each agent's mean return."""
        with ExitStack() as restoring:
            if snapshot is not None:
                restoring.callback(load_snapshot, self.policy, take_snapshot(self.policy))
                load_snapshot(self.policy, snapshot)
            began = self._start(seed, self._env_states(), episodes)
            with acting_greedily(self.policy), drawing_from(self.policy, seed):
                played = self._play(episodes)
        means = {**self.episode_metrics, "length": float(played.lengths.mean())}
        # Every episode that begins is played to its end, so no reward in the totals is left over.
        own = dict(zip(self._seat.agents, (self._rewards.totals / episodes).tolist(), strict=True))
        return played.returns, means, own, self._entry(began, episodes)

    def _recorder(self) -> RewardRecorder:
        self._rewards = RewardRecorder(self.policy.spec.n_agents)
        return self._rewards

    def _play(self, count: int) -> Collected:
        played = self._run(None, count, False, None, None)
        self._returns = played.returns
        return played


class Evaluations:
    """A run's evaluations, one at a time, here or in another process."""

    def __init__(
        self,
        factory: EnvFactory,
        settings: Settings,
        policy: BasePolicy,
        apart: bool,
        seat: TeamSpec | None = None,
    ) -> None:
        self._policy, self._settings, self._journal = policy, settings, Journal()
        build = partial(Evaluator, policy, factory, settings, settings.test_episodes, seat)
        self._evaluator = Aside(build, "The evaluating process" if apart else None, "cores=1")
        self._call: Call | None = None

    def start(self, episodes: int, seed: int, snapshot: Snapshot | None = None) -> None:
        """Without another process it is played when its result is asked for, which must be at once."""
        if snapshot is None and self._evaluator.is_elsewhere:
            snapshot = take_snapshot(self._policy)
        self._call = self._evaluator.call("play", episodes, seed, snapshot)

    @property
    def is_under_way(self) -> bool:
        return self._call is not None and self._evaluator.would_wait(self._call)

    def wait(self) -> None:
        """It changes nothing that is saved, so it can be broken off."""
        assert self._call is not None
        self._evaluator.result(self._call)

    def finish(self) -> dict[str, float]:
        assert self._call is not None
        returns, means, own, entry = self._evaluator.result(self._call)
        self._call = None
        if not self._settings.rebuild_envs:
            self._journal.add(entry)
        summary = {
            "return": float(returns.mean()),
            "return_std": float(returns.std()),
            "episodes": len(returns),
        }
        values = {f"test_{name}": value for name, value in {**summary, **means, **summary}.items()}
        return values | {AGENT_RETURN + name: value for name, value in own.items()}

    def state_dict(self) -> dict[str, Any]:
        return {**self._journal.state_dict(), "started": packed(self._call and self._call.arguments)}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """False if the environments did not repeat."""
        self._journal.load_state_dict(state)
        has_repeated = not self._journal.stretches or self._evaluator.now("replay", self._journal)
        if not has_repeated:
            self._journal = Journal()
        if state["started"] is not None:
            self.start(*unpacked(state["started"]))
        return has_repeated

    def close(self) -> None:
        self._evaluator.close()
