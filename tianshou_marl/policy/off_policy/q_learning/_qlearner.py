"""The one Q-learner. An algorithm defines `value` and, where it differs, `bootstrap` and `loss`."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from tianshou.data import Batch, to_numpy
from torch import Tensor, nn

from tianshou_marl.errors import BadValueError, check_number
from tianshou_marl.functional import masked_mean
from tianshou_marl.net import as_tensors
from tianshou_marl.policy._validation import check_spec
from tianshou_marl.policy.off_policy._learner import Loss, OffPolicyLearner
from tianshou_marl.policy.off_policy._steps import Steps, over_agents, selector
from tianshou_marl.spec import TeamSpec, map_leaves


class QLearner(OffPolicyLearner):
    """Q-learning: targets end on the best allowed actions. Further arguments are `OffPolicyLearner`'s.

    Args:
        spec: the team, from ``TeamEnv.team_spec``.
        is_double: choose the next action by the online agents rather than by their targets.
        off_policy_lambda: correct ``td_lambda`` returns for each later action that was not the best, so that
            exploration does not change what is learned. This is the Q(λ) of Harutyunyan et al. (2016).
        free_bootstrap: bootstrap from the best available action even where an agent holds another.
        clip_loss_grad: use the Huber loss, which is linear beyond an error of 1.
        value_penalty: add this multiple of the mean prediction to the loss.
    """

    def __init__(
        self,
        spec: TeamSpec,
        *,
        is_double: bool = True,
        off_policy_lambda: bool = False,
        free_bootstrap: bool = False,
        clip_loss_grad: bool = False,
        value_penalty: float = 0.0,
        **kwargs: Any,
    ) -> None:
        check_spec(spec)
        if not spec.actions.is_index:
            kind = (
                "are continuous" if spec.actions.n_continuous else "are split, or have too many combinations"
            )
            raise BadValueError(
                f"{type(self).__name__} takes the best of a list of actions, and this team's {kind}. "
                "Use masac, matd3, maddpg or facmac (QMIX's counterpart) to learn from replay, or "
                "mappo, happo, ippo or iac to learn from rollouts."
            )
        check_number("value_penalty", value_penalty)
        super().__init__(spec, **kwargs)
        self.is_double, self.off_policy_lambda, self.free_bootstrap = (
            is_double,
            off_policy_lambda,
            free_bootstrap,
        )
        self.clip_loss_grad, self.value_penalty = clip_loss_grad, value_penalty

    @abstractmethod
    def value(self, nets: Any, steps: Steps, act: Tensor) -> Tensor:
        """The Q [K] of joint actions [K, N], or [K, N] if each agent has its own.

        ``nets`` is this policy or its ``target``; either has ``model`` and the other networks.
        """

    def bootstrap(self, nets: Any, steps: Steps, act: Tensor) -> Tensor:
        """The value that targets end on."""
        return self.value(nets, steps, act)

    def loss(self, steps: Steps, act: Tensor, target: Tensor) -> Loss:
        prediction = self.value(self, steps, act)
        return Loss(over_agents(self.td_loss(prediction, target), steps), prediction)

    def td_loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """The squared or Huber error of each element, with the value penalty."""
        if self.clip_loss_grad:
            loss = 2 * nn.functional.huber_loss(prediction, target, reduction="none")
        else:
            loss = (prediction - target).square()
        return loss + self.value_penalty * prediction if self.value_penalty else loss

    def _guarded(self, steps: Steps) -> tuple[Tensor, ...]:
        return (steps.utilities(self.model),)

    @torch.no_grad()
    def _targets(self, batch: Batch, steps_at: Callable[..., Steps]) -> tuple[Tensor, dict[str, Tensor]]:
        nets = self.target_nets
        chooser = self.model if self.is_double else nets.model

        bootstrapped = selector(self._rule.bootstrapped(batch.packing), batch.rew.device)

        def returns(later: Steps) -> Tensor:
            best = self.bootstrap(nets, later, later.greedy(chooser))
            if not (self.off_policy_lambda and self._rule.td_lambda):
                return self._returns(batch, best)
            return self._returns(batch, best, best - self.bootstrap(nets, later, bootstrapped(batch.act)))

        later = steps_at(bootstrapped)
        target, held = returns(later), later["alive"] & ~later["active"]
        mismatch = gap = target.new_zeros(())
        if held.any():
            free = later.unheld()
            free_target = returns(free)
            mismatch = masked_mean((free.greedy(chooser) != later.greedy(chooser)).float(), held)
            gap = (free_target - target).mean()
            target = free_target if self.free_bootstrap else target
        return target, {"held_mismatch": mismatch, "held_gap": gap}

    def joint_q(self, obs: Any, act: Any, state: Any = None) -> Tensor:
        """The team's Q of any joint actions.

        ``obs`` is one team observation or a batch of B, and ``act`` is [N] or [B, N]; one observation
        goes with any number of actions. ``state`` is the memory that `forward` would be given.
        """
        return self._evaluate(self.value, obs, act, state)

    @torch.no_grad()
    def _evaluate(self, value: Callable[..., Tensor], obs: Any, act: Any, state: Any) -> Tensor:
        act = torch.as_tensor(np.asarray(to_numpy(act)), dtype=torch.int64, device=self.device)
        if np.ndim(obs["alive"]) == 1:
            obs = map_leaves(lambda leaf: np.asarray(leaf)[None], obs)
        leading = act.shape[:-1] if len(obs["alive"]) == 1 and act.ndim > 1 else (len(obs["alive"]),)
        act = act.expand(*leading, -1).flatten(0, -2)
        tensors, memory = map_leaves(
            lambda leaf: torch.as_tensor(leaf).expand(len(act), *leaf.shape[1:]).contiguous(),
            {"obs": as_tensors(self._checked(obs), self.device), "memory": {} if state is None else state},
        ).values()
        q = value(self, self._steps_from(tensors, memory), act)
        if self.return_scale is not None:
            q = self.return_scale.restore(q, tensors["step"].reshape(-1, *[1] * (q.ndim - 1)))
        return q.unflatten(0, leading)
