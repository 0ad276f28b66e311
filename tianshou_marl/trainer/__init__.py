"""Running a policy through the installed Tianshou's trainer: by hand, or as a run with a folder."""

from tianshou_marl.trainer._alarms import TrainingWarning
from tianshou_marl.trainer._classic import offpolicy_trainer, onpolicy_trainer
from tianshou_marl.trainer._evaluate import Evaluation, evaluate, load_policy
from tianshou_marl.trainer._sweep import SweptRun, sweep
from tianshou_marl.trainer._train import resume, train

__all__ = [
    "Evaluation",
    "SweptRun",
    "TrainingWarning",
    "evaluate",
    "load_policy",
    "offpolicy_trainer",
    "onpolicy_trainer",
    "resume",
    "sweep",
    "train",
]
