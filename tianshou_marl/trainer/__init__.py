"""Running a policy through the installed Tianshou's trainer."""

from tianshou_marl.trainer._classic import offpolicy_trainer, onpolicy_trainer

__all__ = ["offpolicy_trainer", "onpolicy_trainer"]
