"""What every algorithm shares: Tianshou's hooks, exploring, the update cycle and saved state."""

import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer
from torch import Tensor, nn
from torch.optim import Optimizer

from tianshou_marl._compat import EXPLORATION_HOOK, as_batch, update_result
from tianshou_marl.data.sequences import TeamRows
from tianshou_marl.errors import BadTypeError, BadValueError, check_choice, check_number
from tianshou_marl.net import (
    AgentNet,
    Observation,
    network_for,
)
from tianshou_marl.policy._acting import Acting, Memory, own_generator
from tianshou_marl.policy._needs import Needs
from tianshou_marl.policy._saved_state import FORMAT, check_fits, pack, restore_optimizers
from tianshou_marl.policy._shaping import shaping_metrics
from tianshou_marl.policy._validation import (
    check_network,
    check_observation,
    check_spec,
    usable_device,
)
from tianshou_marl.policy.optim import (
    OptimizerChoice,
    ParameterGroup,
    build_optimizers,
    build_schedulers,
    check_attached,
    descend,
    step_scheduler,
)
from tianshou_marl.spec import TeamSpec, map_leaves


class BasePolicy(Acting):
    """A team's learner, as one Tianshou policy. A subclass defines at least `learn`.

    Args:
        spec: the team, from ``TeamEnv.team_spec``.
        model: the agents' network; by default ``AgentNet(spec)``.
        networks: further trainable modules, which become attributes under these names.
        optim: an optimiser, or a function from parameters to one.
        lr: the default optimiser's learning rate: 1e-3 for Adam, and 3e-4 for IAC's RMSprop.
        lr_scheduler: a scheduler, or a function from the optimiser to one. It steps once per update.
        discount_factor: γ for each unit of a step's duration.
        max_grad_norm: clip the gradient to this norm; None does not clip.
        device: where to learn; by default where the model is.
    """

    needs: ClassVar[Needs] = Needs()
    _default_lr: ClassVar[float] = 1e-3

    def __init__(
        self,
        spec: TeamSpec,
        *,
        model: nn.Module | None = None,
        networks: Mapping[str, nn.Module] | None = None,
        optim: OptimizerChoice = None,
        lr: float | None = None,
        lr_scheduler: Any = None,
        discount_factor: float = 0.99,
        max_grad_norm: float | None = 10.0,
        device: str | torch.device | None = None,
    ) -> None:
        check_spec(spec)
        check_number("discount_factor", discount_factor, 0, 1)
        if max_grad_norm is not None:
            check_number("max_grad_norm", max_grad_norm, above_low=True)
        if lr is not None:
            check_number("lr", lr)
            if optim is not None:
                raise BadValueError(
                    "lr sets the default optimiser's rate. With optim given, set the rate there."
                )
        super().__init__(spec.actions.team_space())
        self.spec, self.discount_factor, self.max_grad_norm = spec, discount_factor, max_grad_norm
        self.model = AgentNet(spec) if model is None else model
        for name, net in {"model": self.model, **(networks or {})}.items():
            check_network(name, net, spec)
            setattr(self, name, net)
        self.to(self.device if device is None else usable_device(device))

        self.optimizer_groups = self.parameter_groups()
        rate = self._default_lr if lr is None else lr
        make = optim or (lambda parameters: self._default_optimizer(list(parameters), rate))
        self.optimizers = build_optimizers(make, self.optimizer_groups.values(), self)
        self.lr_scheduler, *self.lr_schedulers = build_schedulers(lr_scheduler, self.optimizers) or [None]

        self.eps = 0.0
        self.updates = 0
        self._greedy = self._has_descended = False
        self._rng = own_generator()

    @classmethod
    def build_network(
        cls, name: str, kind: type, spec: TeamSpec, model: Any, options: dict[str, Any]
    ) -> nn.Module:
        """How `train` builds a network in ``needs`` from its settings. The ``model`` comes first."""
        return network_for(model, kind, spec, **options)

    def parameter_groups(self) -> dict[str, ParameterGroup]:
        """The named groups that each get an optimiser and a norm clip. The constructor calls this once."""
        return {"all": ParameterGroup(self.parameters())}

    def _default_optimizer(self, parameters: list[nn.Parameter], lr: float) -> Optimizer:
        return torch.optim.Adam(parameters, lr, fused=self.device.type in ("cpu", "cuda") or None)

    @property
    def optim(self) -> Optimizer:
        """The optimiser, or the first of ``optimizers`` where there are several groups."""
        return self.optimizers[0]

    # Acting

    def forward(self, batch: Batch, state: Any = None, input: str = "obs", **kwargs: Any) -> Batch:
        """The team's actions for ``batch[input]``: ``Batch(act [B, N, ...], logits [B, N, A], state)``."""
        if kwargs.get("model", "model") != "model":
            raise BadTypeError("forward runs only the online model. The target copies are in policy.target.")
        if input != "obs":
            batch = as_batch({"obs": batch[input]})
        # Tianshou 1.2 and 2.1 collect with gradients on.
        with torch.set_grad_enabled(self.updating and torch.is_grad_enabled()):
            return self._respond(batch, state)

    def _respond(self, batch: Batch, state: Any) -> Batch:
        act, logits, memory, extras = self._decide(self._checked(batch.obs), state)
        # A Batch, because the stock collectors do not reset a bare tensor between episodes.
        result = {"act": act, "logits": logits, "state": memory or None}
        return as_batch({**result, "policy": extras} if extras else result)

    def act(self, obs: Observation, memory: Any = None) -> tuple[np.ndarray, Memory | None, dict[str, Any]]:
        """`forward` on plain dicts of arrays: the actions, the new memory, and entries for the buffer."""
        with torch.no_grad():
            act, _, memory, extras = self._decide(self._checked(obs), memory)
        return act, memory or None, extras

    def can_skip_hooks(self) -> bool:
        """Whether `act` and `explore` do all that Tianshou's hooks would, for a collector to call."""
        is_watched = self._forward_hooks or self._forward_pre_hooks
        return not (
            is_watched or self._overrides("forward", "exploration_noise", EXPLORATION_HOOK, "map_action")
        )

    def acts_by_model_alone(self) -> bool:
        """Whether ``model`` decides the greedy actions, with no code of a subclass's in between."""
        return not self._overrides("forward", "act", "map_action")

    def _overrides(self, *names: str) -> bool:
        return any(
            name in vars(self) or getattr(type(self), name) is not getattr(BasePolicy, name) for name in names
        )

    def compute_action(self, obs: Any, info: Any = None, state: Any = None) -> Any:
        """The actions for one observation, with no batch axis. Use `forward` to carry memory on."""
        batch = as_batch({"obs": map_leaves(lambda leaf: np.asarray(leaf)[None], obs), "info": Batch()})
        return self(batch, state).act[0]

    def map_action_inverse(self, act: Any) -> Any:
        """A sample of the action space as a buffer should hold it: in a Box, its indices are fractions."""
        actions = self.spec.actions
        return actions.clip(act) if actions.n_continuous else super().map_action_inverse(act)  # type: ignore[misc]

    def set_eps(self, eps: float) -> None:
        """Set the chance that each agent takes a random allowed action."""
        check_number("eps", eps, 0, 1)
        self.eps = float(eps)

    @contextmanager
    def greedy(self) -> Iterator[None]:
        """Within this block every agent takes its best action, with no exploration or sampling."""
        before, self._greedy = self._greedy, True
        try:
            yield
        finally:
            self._greedy = before

    def exploration_noise(self, act: np.ndarray, batch: Batch) -> np.ndarray:
        return self._add_noise(act, batch.obs)

    def _add_noise(self, act: np.ndarray, obs: Any) -> np.ndarray:
        return self.explore(act, obs["mask"])

    def explore(self, act: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Each agent flips its own ε coin, and draws evenly among the actions in its ``mask``."""
        if self.eps == 0 or self._greedy:
            return act
        drawn = self.spec.actions.random(self._rng, mask)
        explores = self._rng.random(mask.shape[:-1]) < self.eps
        return np.where(explores if drawn.ndim < mask.ndim else explores[..., None], drawn, act)

    # Learning

    def update(self, sample_size: Any = 0, buffer: Any = None, **options: Any) -> Mapping[str, float]:
        """Sample, `process_fn`, `learn` and `post_process_fn`. Gives what `learn` gave, on every version."""
        if isinstance(sample_size, ReplayBuffer):  # Tianshou 2's order
            sample_size, buffer = buffer or 0, sample_size
        if buffer is None:
            raise BadValueError("update needs a buffer: policy.update(sample_size=32, buffer=buffer).")
        start = time.perf_counter()
        batch, indices = self._sample(buffer, sample_size or 0)
        with self._learning():
            batch = self.process_fn(batch, buffer, indices)
            metrics = self.learn(batch, **options)
            if not self.process_fn.__module__.startswith("tianshou_marl."):
                metrics = {**shaping_metrics(batch, buffer), **metrics}
            self.post_process_fn(batch, buffer, indices)
        for scheduler in self._schedulers():
            step_scheduler(scheduler, metrics)
        return update_result(metrics, time.perf_counter() - start)

    @contextmanager
    def _learning(self) -> Iterator[None]:
        was_training, self.updating = self.training, True
        if not (was_training and self.model.training):  # Each switch visits every module.
            self.train()
        try:
            yield
        finally:
            self.updating = False
            if not was_training:
                self.train(False)

    def _rows(self, buffer: ReplayBuffer) -> TeamRows:
        store = TeamRows(buffer)
        check_observation(map_leaves(lambda leaf: leaf, buffer.obs), self.spec)
        return store

    def _sample(self, buffer: ReplayBuffer, sample_size: int) -> tuple[Batch, np.ndarray]:
        return buffer.sample(sample_size)

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        """Turn sampled rows into what `learn` needs."""
        return batch

    @abstractmethod
    def learn(self, batch: Batch, **options: Any) -> dict[str, float]:
        """Improve the networks on a processed batch, and report metrics that include ``loss``."""

    def post_process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> None:
        """Write back to the buffer whatever `learn` found out."""

    def sync_weight(self) -> None:
        """Copy the online networks into their targets, if there are any."""

    def descend(self, loss: Tensor, *groups: str) -> float:
        """Take one clipped step in these groups, or in all, if it is finite. Give the gradient's norm."""
        for name in groups:
            check_choice("A group", name, self.optimizer_groups)
        if not self._has_descended:
            check_attached(self, self.optimizers, loss)
            self._has_descended = True
        chosen = [self.optimizer_groups[name] for name in groups or self.optimizer_groups]
        return descend(loss, chosen, self.max_grad_norm, alone=bool(groups))

    def _schedulers(self) -> list[Any]:
        return [each for each in (self.lr_scheduler, *self.lr_schedulers) if each is not None]

    # Saved state: torch puts this into state_dict() beside the weights

    def get_extra_state(self) -> dict[str, Any]:
        rng = self._rng.bit_generator.state
        return pack(self.optimizers, self._schedulers(), updates=self.updates, eps=self.eps, rng=rng)

    def set_extra_state(self, state: dict[str, Any]) -> None:
        state = FORMAT.upgrade(state, "This state")
        restore_optimizers(state, self.optimizers, self._schedulers())
        self.updates, self.eps, self._rng.bit_generator.state = state["updates"], state["eps"], state["rng"]

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        check_fits(state_dict, self.state_dict(), strict)
        return super().load_state_dict(state_dict, strict, assign)
