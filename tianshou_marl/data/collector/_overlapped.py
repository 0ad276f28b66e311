"""A collector that goes on collecting in another process while the policy learns."""

import copy
import pickle
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tianshou_marl._compat import Collected
from tianshou_marl.data.collector._collector import TeamCollector
from tianshou_marl.data.collector._copies import Snapshot, drawing_from, load_snapshot, take_snapshot
from tianshou_marl.data.collector._relay import AbsentEnvs, Block, RelayCollector, Tape, store
from tianshou_marl.errors import BadTypeError, BadValueError, check_count
from tianshou_marl.vector import Aside, Call, process_restored, seed_globals


class OverlappedCollector(RelayCollector):
    """Stands in for Tianshou's training collector, and collects the next steps during the updates.

    From the second ``collect`` in a row that asks for the same, it works ahead, with weights that are
    ``lag`` collects old. It gives the same steps with one core as with two. A different ``collect``
    also gets the steps that were collected ahead, so that no episode has a gap, and ``reset`` drops them.

    It calls no ``preprocess_fn`` or step hooks, and stores no ``hidden_state``. Its ``env`` has only
    ``get_env_attr`` and ``set_env_attr``, which take effect after the steps that are being collected.

    Call ``torch.set_num_threads(1)`` before you build it. On Linux its process can then be forked, and
    otherwise it takes some seconds to import everything again. Failures there are raised here.

    Args:
        policy: a copy of it acts, and is given its tensors and its plain numbers, such as ε.
        make_envs: builds the vector environment, in the process that will step it.
        buffer: any of Tianshou's, or a ``TeamReplayBuffer``.
        exploration_noise: as for Tianshou's collector.
        lag: how many collects it is ahead.
        cores: 1 does all the work in this process.
        seed: of the episodes and the exploration.
    """

    #: As in ``TeamCollector``.
    episode_metrics: dict[str, float]

    def __init__(
        self,
        policy: Any,
        make_envs: Callable[[], Any],
        buffer: Any,
        *,
        exploration_noise: bool = False,
        lag: int = 1,
        cores: int = 2,
        seed: int = 0,
    ) -> None:
        if not callable(make_envs):
            raise BadTypeError(
                "make_envs must be a function that builds the vector environment, such as "
                "lambda: TeamVectorEnv([make] * 8), since another process will step it."
            )
        if buffer is None:
            raise BadValueError("OverlappedCollector needs a buffer. To test a policy, use TeamCollector.")
        for name, value, least in (("lag", lag, 0), ("cores", cores, 1), ("seed", seed, 0)):
            check_count(name, value, least)
        self.episode_metrics, self._lag = {}, lag
        self._ahead, self._request = deque[Call](), b""
        tape = Tape(buffer.maxsize, getattr(buffer, "buffer_num", 1))
        acting = copy.deepcopy(getattr(policy, "policy", policy))  # Tianshou 2 also takes an algorithm.
        build = partial(_Actor, acting, make_envs, tape, exploration_noise, seed)
        self._actor = Aside(build, "The collecting process" if cores > 1 else None, "cores=1")
        try:
            super().__init__(policy, _DistantEnvs(self._actor), buffer, exploration_noise=exploration_noise)
        except BaseException:
            self.close()
            raise

    def reset_env(self, gym_reset_kwargs: dict[str, Any] | None = None) -> Any:
        """Begin new episodes. Steps that were collected ahead are dropped."""
        self._ahead.clear()
        self._request = b""
        self._actor.now("begin_again", gym_reset_kwargs)
        return None, None

    def _run(self, *request: Any) -> Collected:
        # Frozen, since a reset's options may hold arrays, and their owner may change them later.
        frozen = pickle.dumps(request)
        is_repeated, self._request = frozen == self._request, frozen
        # Steps that were collected ahead for another request come first, so that no episode has a gap.
        due = 1 if is_repeated else len(self._ahead) + 1
        snapshot = take_snapshot(self.policy)
        while len(self._ahead) < due + self._lag * is_repeated:
            self._ahead.append(self._actor.call("collect_with", snapshot, pickle.loads(frozen)))
        parts = []
        for _ in range(due):
            self._actor.wait(self._ahead[0])
            collected, blocks, self.episode_metrics = self._actor.result(self._ahead.popleft())
            parts.append(collected._replace(last_rows=store(blocks, self.buffer)))
        steps, *by_episode = zip(*parts, strict=True)
        return Collected(sum(steps), *map(np.concatenate, by_episode))

    def close(self) -> None:
        """Close the environments, and end the other process."""
        self._actor.close()


class _DistantEnvs(AbsentEnvs):
    """``collector.env``. What is asked of it comes after the steps that are already ordered."""

    def __init__(self, actor: Aside) -> None:
        super().__init__(actor.now("ask_envs", "__len__"))
        self._actor = actor

    def get_env_attr(self, key: str, id: Any = None) -> list[Any]:
        return self._actor.now("ask_envs", "get_env_attr", key, id)

    def set_env_attr(self, key: str, value: Any, id: Any = None) -> None:
        self._actor.now("ask_envs", "set_env_attr", key, value, id)


class _Actor:
    """Seeds the global generators for itself, as in the learner's process it must not share theirs."""

    def __init__(
        self, policy: Any, make_envs: Callable[[], Any], tape: Tape, explores: bool, seed: int
    ) -> None:
        self._rng, self._is_fresh = np.random.default_rng(seed), True
        with process_restored():
            seed_globals(self._next_seed())
            self._collector = TeamCollector(policy, make_envs(), tape, exploration_noise=explores)
            self._collector.env.seed(seed := self._next_seed())
            # Random actions come from these, which are copies if the environments are in subprocesses.
            for number, space in enumerate(self._collector._spaces()):
                space.seed(seed + number)
            self._collector.reset_env()

    def _next_seed(self) -> int:
        return int(self._rng.integers(2**30))

    def collect_with(
        self, snapshot: Snapshot, request: tuple[Any, ...]
    ) -> tuple[Collected, list[Block], dict[str, float]]:
        collector, self._is_fresh = self._collector, False
        load_snapshot(collector.policy, snapshot)
        with process_restored(), drawing_from(collector.policy, self._next_seed()):
            seed_globals(self._next_seed())
            return collector._run(*request), collector.buffer.take(), collector.episode_metrics

    def begin_again(self, kwargs: dict[str, Any] | None) -> None:
        if kwargs or not self._is_fresh:
            self._is_fresh = not kwargs
            with process_restored():
                seed_globals(self._next_seed())
                self._collector.reset_env(kwargs)

    def ask_envs(self, method: str, *arguments: Any) -> Any:
        self._is_fresh &= method != "set_env_attr"
        return getattr(self._collector.env, method)(*arguments)

    def close(self) -> None:
        self._collector.close()
