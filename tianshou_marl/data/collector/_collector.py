"""A collector for teams that stands in for Tianshou's."""

import time
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from tianshou_marl._compat import Collected, CollectorBase
from tianshou_marl.data.buffer import TeamReplayBuffer
from tianshou_marl.data.collector._acting import HookActor, RandomActor, actor_for
from tianshou_marl.data.collector._recording import Recorder, recorder_for
from tianshou_marl.errors import BadValueError
from tianshou_marl.spec import Tree, map_leaves
from tianshou_marl.vector import TeamVectorEnv, reset_envs, reset_seeded, stacked, step_envs

_SPARE_STEPS_PER_ENV = 10_000


@dataclass
class _Running:
    """The episodes under way, a row for each."""

    ids: np.ndarray
    obs: Tree
    info: Tree
    memory: Any
    returns: np.ndarray
    lengths: np.ndarray

    @classmethod
    def begun(cls, count: int, obs: Tree, info: Tree) -> "_Running":
        return cls(np.arange(count), obs, info, None, np.zeros(count), np.zeros(count, int))

    def select(self, rows: np.ndarray) -> "_Running":
        return _Running(**map_leaves(lambda value: None if value is None else value[rows], vars(self)))


class TeamCollector(CollectorBase):
    """Tianshou's ``Collector``, with the same arguments, methods and results, and a lighter loop.

    It differs from Tianshou's in these ways:

    - Random actions obey the masks, and without a ``buffer`` nothing is stored.
    - An episode's return and length count from its own reset, so resetting the buffer cannot distort them.
    - After a reset, ``collect(n_episode=n)`` begins exactly n episodes and finishes them all, so an
      evaluation does not favour short episodes.
    - If ``collect`` raises, it keeps the finished steps, and begins new episodes next time.
    - ``episode_metrics`` has the mean of each ``info["metrics"]`` over the episodes of the last collect.
    - It refuses an asynchronous vector environment.

    It takes a slower path rather than skip your code. A policy's own ``forward``, ``exploration_noise`` or
    ``map_action`` is called with ``obs`` and ``info`` in the batch, and a stock or overridden ``add`` gets
    each step separately. With ``preprocess_fn``, ``no_grad=False``, a step or episode hook, or
    ``collect_stats_class``, it runs Tianshou's own loop, and behaves as Tianshou's does.
    """

    #: The mean of each ``info["metrics"]`` over the last steps of the episodes that the latest collect ended.
    episode_metrics: dict[str, float]
    env: Any
    #: Set by a subclass that begins every ``n_episode`` collect itself, to spare the resets at its end.
    _resets_only_to_play = False

    def __init__(self, policy: Any, env: Any, buffer: Any = None, *args: Any, **kwargs: Any) -> None:
        self.episode_metrics = {}
        # _running is set while this loop can go on. _is_fresh says that no loop has run since the last reset.
        self._running: _Running | None = None
        self._is_fresh = True
        # Tianshou expects a buffer. This one takes memory only if its own loop has to run.
        self._spare_buffer = None
        if buffer is None:
            count = len(env) if isinstance(env, Sized) else 1
            buffer = self._spare_buffer = TeamReplayBuffer(_SPARE_STEPS_PER_ENV * count, count)
        super().__init__(policy, env, buffer, *args, **kwargs)

    def reset_env(self, gym_reset_kwargs: dict[str, Any] | None = None) -> Any:
        self._running, self._is_fresh = None, True
        return super().reset_env(gym_reset_kwargs)

    def restart(self, seed: int | Sequence[int], env: Any = None) -> None:
        """Begin new episodes from ``seed``, in environments that have no past. The buffer and counters stay.

        A ``TeamVectorEnv`` rebuilds its environments. Any other is only seeded, so if its resets depend on
        earlier episodes, pass a new one as ``env``; the old one is then closed.
        """
        if env is not None and env is not self.env:
            if len(env) != self.env_num:
                raise BadValueError(
                    f"This collector runs {self.env_num} environments, and env has {len(env)}."
                )
            self.env.close()
            self.env = env
        elif isinstance(self.env, TeamVectorEnv):
            self._rebuild()
        self.env.seed(np.asarray(seed).tolist())
        self._reread_spaces()
        self.reset_env()

    def _rebuild(self) -> None:
        self.env.rebuild()

    def close(self) -> None:
        self._running = None
        getattr(super(), "close", self.env.close)()

    def _leave_loop(self) -> None:
        if self._running is not None:
            self.reset_env()
        self._is_fresh = False

    def _run(
        self, n_step: int | None, n_episode: int | None, random: bool, render: float | None, reset_kwargs: Any
    ) -> Collected:
        env, actor = self.env, self._actor(random)
        if env.is_async:
            raise BadValueError(
                "TeamCollector needs a synchronous vector env: leave out wait_num and timeout."
            )
        now = self._running or self._begin(reset_kwargs)
        self._running, self._is_fresh = None, False
        if n_episode and n_episode < len(now.ids):
            now = now.select(np.arange(n_episode))
        recorder = self._recorder()
        steps, returns, lengths = 0, [], []
        metrics: dict[str, float] = {}
        try:
            while steps < n_step if n_step else len(now.ids):
                choice = actor.choose(now.obs, now.info, now.memory, now.ids)
                outcome = step_envs(env, choice.env_act, now.ids)
                if render:
                    env.render()
                    time.sleep(render)
                recorder.record(now.ids, now.obs, choice, outcome)
                steps += len(now.ids)
                now.obs, now.info, now.memory = outcome.obs_next, outcome.info, choice.memory
                now.returns += outcome.rew
                now.lengths += 1
                ended = (outcome.terminated | outcome.truncated).nonzero()[0]
                if not len(ended):
                    continue
                returns += now.returns[ended].tolist()
                lengths += now.lengths[ended].tolist()
                for name, values in now.info.get("metrics", {}).items():
                    metrics[name] = metrics.get(name, 0.0) + float(values[ended].sum())
                # Exactly n_episode are begun and all of them finish, so short ones are not favoured.
                surplus = max(len(now.ids) + len(returns) - n_episode, 0) if n_episode else 0
                if len(again := ended[surplus:] if self._resets_only_to_play else ended):
                    self._begin_again(now, again, actor, reset_kwargs or {})
                if surplus:
                    now = now.select(np.delete(np.arange(len(now.ids)), ended[:surplus]))
        finally:
            recorder.flush()
        self.episode_metrics = {name: total / len(returns) for name, total in metrics.items()}
        if not n_episode:
            self._running = now
        elif not self._resets_only_to_play:
            self.reset_env(reset_kwargs)
        last_rows = np.array(recorder.last_rows or [0] * len(returns), int)
        return Collected(steps, np.array(returns, float), np.array(lengths, int), last_rows)

    def _recorder(self) -> Recorder:
        return recorder_for(None if self.buffer is self._spare_buffer else self.buffer)

    def _actor(self, random: bool) -> HookActor:
        if random:
            return RandomActor(self.policy, self._spaces(), self.env)
        return actor_for(self.policy, self.exploration_noise)

    def _begin(self, reset_kwargs: Any) -> _Running:
        if not self._is_fresh:  # an exception or Tianshou's loop left the environments mid-episode
            self.reset_env(reset_kwargs)
        return _Running.begun(self.env_num, *map(stacked, self._after_reset()))

    def _begin_seeded(self, seeds: Sequence[int]) -> None:
        """Give each of the first environments of a ``TeamVectorEnv`` one reset, with its seed."""
        self._running = _Running.begun(len(seeds), *reset_seeded(self.env, seeds))

    def _begin_again(self, now: _Running, ended: np.ndarray, actor: HookActor, kwargs: Any) -> None:
        obs, info = reset_envs(self.env, now.ids[ended], kwargs)
        now.obs, now.info = _replaced(now.obs, ended, obs), _replaced(now.info, ended, info)
        now.memory = actor.forget(now.memory, ended)
        now.returns[ended] = now.lengths[ended] = 0


def _replaced(tree: Tree, rows: np.ndarray, new: Tree) -> Tree:
    """A copy with ``new`` at ``rows``, since the recorder may still hold ``tree``."""
    result = dict(tree)
    for name in tree.keys() & new.keys():
        if isinstance(tree[name], dict):
            result[name] = _replaced(tree[name], rows, new[name])
        else:
            result[name] = tree[name].copy()
            result[name][rows] = new[name]
    return result
