"""The ways in which a collector gets actions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from tianshou.data import Batch

from tianshou_marl._compat import EXPLORATION_HOOK, as_batch
from tianshou_marl.net import to_array
from tianshou_marl.spec import ActionSpec, Tree, map_leaves


class Choice(NamedTuple):
    act: np.ndarray
    env_act: np.ndarray
    memory: Any
    extras: Tree


class HookActor:
    """Calls a policy as Tianshou's collector does."""

    def __init__(self, policy: Any, explore: bool) -> None:
        self.policy, self.explore = policy, explore

    def choose(self, obs: Tree, info: Tree, memory: Any, ids: np.ndarray) -> Choice:
        batch = as_batch({"obs": obs, "info": info})
        with torch.no_grad():
            result = self.policy(batch, as_batch(memory) if isinstance(memory, dict) else memory)
        act = to_array(result.act).copy()
        if self.explore:
            act = getattr(self.policy, EXPLORATION_HOOK)(act, batch)
        extras = dict(result.get("policy", Batch()).items())
        return Choice(act, self.policy.map_action(act), result.get("state", None), extras)

    def forget(self, memory: Any, ended: np.ndarray) -> Any:
        """The memory to go on with, after the episodes at the rows ``ended``."""

        def cleared(value: Any) -> Any:
            if value is None:
                return None
            value = value.clone() if isinstance(value, torch.Tensor) else value.copy()
            value[ended] = None if value.dtype == object else 0
            return value

        return map_leaves(cleared, memory)


class DirectActor(HookActor):
    """Calls a team policy beneath its hooks, on plain arrays."""

    def choose(self, obs: Tree, info: Tree, memory: Any, ids: np.ndarray) -> Choice:
        act, memory, extras = self.policy.act(obs, memory)
        if self.explore:
            act = self.policy.explore(act, obs["mask"])
        return Choice(act, act, memory, extras)

    def forget(self, memory: Any, ended: np.ndarray) -> Any:
        return memory  # act() itself forgets where step is 0


def actor_for(policy: Any, explore: bool) -> HookActor:
    is_direct = hasattr(policy, "can_skip_hooks") and policy.can_skip_hooks()
    return (DirectActor if is_direct else HookActor)(policy, explore)


class RandomActor(HookActor):
    """Draws from the action spaces, as Tianshou's collector does, and draws again where a mask forbids."""

    def __init__(self, policy: Any, spaces: Sequence[Space], env: Any) -> None:
        self.policy, self.spaces = policy, spaces
        has_parts = len(spaces[0].shape or ()) > 1
        self.parts: ActionSpec | None = env.get_env_attr("team_spec", 0)[0].actions if has_parts else None

    def choose(self, obs: Tree, info: Tree, memory: Any, ids: np.ndarray) -> Choice:
        if self.parts:
            rngs = (self.spaces[i].np_random for i in ids)
            act = np.array(list(map(self.parts.random, rngs, obs["mask"])))
            return Choice(act, act, None, {})
        act_RN = np.array([self.spaces[i].sample() for i in ids])
        for row, agent in np.argwhere(~np.take_along_axis(obs["mask"], act_RN[..., None], -1)[..., 0]):
            act_RN[row, agent] = self.spaces[ids[row]].np_random.choice(obs["mask"][row, agent].nonzero()[0])
        return Choice(self.policy.map_action_inverse(act_RN), act_RN, None, {})
