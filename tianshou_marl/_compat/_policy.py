"""One policy base class, with the classic hooks, on every Tianshou."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from torch import nn

from tianshou_marl._compat._stats import update_result
from tianshou_marl._compat._version import GENERATION

if TYPE_CHECKING or GENERATION < 2:
    from tianshou.policy import BasePolicy as _Host

    class OffPolicyHost:
        """Only Tianshou 2 tells the two kinds of learner apart by type."""

    class OnPolicyHost:
        """The counterpart of `OffPolicyHost`."""

else:
    from tianshou.algorithm.algorithm_base import Algorithm, OffPolicyAlgorithm, OnPolicyAlgorithm, Policy
    from tianshou.trainer import OnPolicyTrainerParams

    OffPolicyHost, OnPolicyHost = OffPolicyAlgorithm, OnPolicyAlgorithm

    class _OwnPolicy(Algorithm):
        """An algorithm that is its own policy; an inner one breaks pickling and train and eval modes."""

        def __init__(self) -> None:
            super().__init__(policy=None)

        @property
        def policy(self) -> Any:
            return self

        @policy.setter
        def policy(self, value: None) -> None:
            pass

        # Algorithm's own pair removes a key from the caller's dict, so that a second load fails.
        state_dict = nn.Module.state_dict
        load_state_dict = nn.Module.load_state_dict

    class _Host(Policy, _OwnPolicy):
        """Routes Tianshou 2's hooks to the classic ones."""

        def create_trainer(self, params: Any) -> Any:
            kind = OnPolicyAlgorithm if isinstance(params, OnPolicyTrainerParams) else OffPolicyAlgorithm
            return kind.create_trainer(self, params)

        def add_exploration_noise(self, act: Any, batch: Any) -> Any:
            return self.exploration_noise(act, batch)

        def _preprocess_batch(self, batch: Any, buffer: Any, indices: Any) -> Any:
            return self.process_fn(batch, buffer, indices)

        def _update_with_batch(self, batch: Any, **options: Any) -> Any:
            return update_result(self.learn(batch, **options), 0.0)

        def _postprocess_batch(self, batch: Any, buffer: Any, indices: Any) -> None:
            self.post_process_fn(batch, buffer, indices)


if TYPE_CHECKING:
    _Base = nn.Module
else:
    _Base = _Host


class HostPolicy(_Base):
    """Tianshou's base class, whichever that is."""

    def __init__(self, action_space: Any) -> None:
        super().__init__(action_space=action_space)
        # A team's Box holds indices too, and its environment clips and scales the rest.
        self.action_scaling, self.action_bound_method = False, None
        self.updating = False
        self.lr_scheduler: Any = None
        self.lr_schedulers: list[Any] = []

    @staticmethod
    def _compile() -> None:
        """Tianshou spends seconds here compiling its return functions, which we do not use."""

    @property
    def _in_training_step(self) -> bool:
        """Whether a trainer is collecting in order to learn, rather than to test."""
        return self.training if GENERATION == 0 else bool(self.is_within_training_step)


@contextmanager
def told_of_training(policy: Any, like: Any = None) -> Iterator[None]:
    """Tell a policy that it is not being tested, or what the one ``like`` it was told.

    Tianshou's trainers tell only the policy that they hold, and in Tianshou 0.5 they switch its mode instead.
    """
    own, flag = vars(policy) if GENERATION else {}, "is_within_training_step"
    before, own[flag] = own.get(flag), True if like is None else vars(like).get(flag)
    try:
        yield
    finally:
        own[flag] = before


def acting_part(policy: Any) -> Any:
    """What chooses the actions: Tianshou 2 keeps that inside the algorithm."""
    return getattr(policy, "policy", policy) if GENERATION >= 2 else policy
