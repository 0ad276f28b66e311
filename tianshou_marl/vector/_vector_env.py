"""A vector environment that runs several environments in each process."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from tianshou.env import BaseVectorEnv

from tianshou_marl._compat import as_batch, env_ids
from tianshou_marl.errors import BadStateError, BadTypeError, BadValueError, check_count
from tianshou_marl.spec import stack
from tianshou_marl.vector._workers import EnvFn, LocalGroup, ProcessGroup


class TeamVectorEnv(BaseVectorEnv):
    """A vector environment that runs several `TeamEnv`s in each process, for any Tianshou collector.

    Observations come back as one ``Batch`` of fresh arrays. An exception in a worker is raised here, with
    the worker's traceback as its cause, and a worker's death is a ``RuntimeError`` with its exit code.
    Workers ignore Ctrl-C, and exit when this process does. They are daemons, so an environment inside one
    cannot start ``multiprocessing`` children.

    Where Python spawns its processes, as on Windows and macOS, build it under ``if __name__ == "__main__"``.
    Pass ``context="spawn"`` for a simulator that cannot be forked.

    Args:
        env_fns: for each environment, a function that builds it.
        workers: how many processes to start, at most one for each environment. With 0, all the
            environments run in this process.
        context: how they start: ``"fork"``, ``"spawn"``, ``"forkserver"``, or None for Python's choice.
    """

    # Tianshou's version intercepts every attribute in Python, to answer for the five properties below.
    __getattribute__ = object.__getattribute__
    _steps_a_share = False

    def __init__(self, env_fns: Sequence[EnvFn], workers: int = 0, *, context: str | None = None) -> None:
        env_fns = list(env_fns)
        if not env_fns or not all(map(callable, env_fns)):
            raise BadTypeError(
                "env_fns must be a list of one or more functions, each of which builds a TeamEnv."
            )
        check_count("workers", workers)
        self.env_num = self.wait_num = len(env_fns)
        self.is_async = self.is_closed = False
        shares = min(max(workers + self._steps_a_share, 1), self.env_num)
        self.workers: list[LocalGroup | ProcessGroup] = []
        try:
            for first in range(shares):
                # This process's share comes last, since sending it its orders carries them out.
                is_here = first == shares - 1 and (self._steps_a_share or not workers)
                own = env_fns[first::shares]
                self.workers.append(LocalGroup(own) if is_here else ProcessGroup(own, context))
            self.rebuild()
            # Random actions are drawn from these, in this process.
            self.action_space = self.get_env_attr("action_space")
            if any(map(callable, self.action_space)):
                raise BadTypeError("These are bare PettingZoo environments. Wrap each: TeamEnv(env).")
        except BaseException:
            self.close()
            raise

    observation_space = property(lambda self: self.get_env_attr("observation_space"))
    metadata = property(lambda self: self.get_env_attr("metadata"))
    reward_range = property(lambda self: self.get_env_attr("reward_range"))
    spec = property(lambda self: self.get_env_attr("spec"))

    def rebuild(self) -> None:
        """Replace each environment by a new one, which has no past, in the same process."""
        self._broadcast("build", None)

    def reset(self, env_id: Any = None, **kwargs: Any) -> tuple[Any, np.ndarray]:
        obs, infos = zip(*self._broadcast("reset", kwargs, kwargs.pop("id", env_id)), strict=True)
        return as_batch(stack(obs)), np.array(infos)

    def step(self, action: Any, id: Any = None) -> tuple[Any, ...]:
        ids = env_ids(self, id)
        obs, rew, terminated, truncated, infos = zip(*self._run("step", ids, action), strict=True)
        infos = tuple({**info, "env_id": i} for info, i in zip(infos, ids, strict=True))
        return as_batch(stack(obs)), np.array(rew), np.array(terminated), np.array(truncated), np.array(infos)

    def seed(self, seed: Any = None) -> list[Any]:
        """Seed each environment: with ``seed + its index``, or with its entry of a list."""
        if seed is None:
            seeds: list[Any] = [None] * self.env_num
        elif isinstance(seed, numbers.Integral):
            seeds = [int(seed) + i for i in range(self.env_num)]
        else:
            seeds = [int(each) for each in seed]
        results = self._run("seed", range(self.env_num), seeds)
        for space, each in zip(self.action_space, seeds, strict=True):
            space.seed(each)
        return results

    def get_env_attr(self, key: str, id: Any = None) -> list[Any]:
        return self._broadcast("get", key, id)

    def set_env_attr(self, key: str, value: Any, id: Any = None) -> None:
        self._broadcast("set", (key, value), id)

    def render(self, **kwargs: Any) -> list[Any]:
        return self._broadcast("render", kwargs)

    def close(self) -> None:
        self.is_closed = True
        for group in self.workers:
            group.close()

    def _broadcast(self, command: str, argument: Any, id: Any = None) -> list[Any]:
        ids = env_ids(self, id)
        return self._run(command, ids, [argument] * len(ids))

    def _run(self, command: str, ids: Sequence[int], arguments: Sequence[Any]) -> list[Any]:
        """Give each environment its argument, and return their results in the order of ``ids``."""
        if self.is_closed:
            raise BadStateError("This TeamVectorEnv has been closed. Make a new one.")
        if len(arguments) != len(ids):
            raise BadValueError(
                f"{command} needs a value for each of {len(ids)} environments, not {len(arguments)}."
            )
        count = len(self.workers)
        if count == 1:
            self.workers[0].send(command, list(zip(ids, arguments, strict=True)))
            return self.workers[0].receive()
        orders: list[list[tuple[int, Any]]] = [[] for _ in range(count)]
        for i, argument in zip(ids, arguments, strict=True):
            orders[i % count].append((i // count, argument))
        busy = [number for number in range(count) if orders[number]]
        for number in busy:
            self.workers[number].send(command, orders[number])
        results = {number: iter(self.workers[number].receive()) for number in busy}
        return [next(results[i % count]) for i in ids]


class SharedVectorEnv(TeamVectorEnv):
    """Steps a share of the environments in this process, rather than wait for its workers."""

    _steps_a_share = True
