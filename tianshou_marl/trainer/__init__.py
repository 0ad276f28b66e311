"""Running a policy through the installed Tianshou's trainer: by hand, or as a run with a folder."""

from tianshou_marl._lazy import lazy_names
from tianshou_marl._machine import CORES_VARIABLE, available_cores
from tianshou_marl.trainer._api import resume, train
from tianshou_marl.trainer._tianshou_trainers import offpolicy_trainer, onpolicy_trainer
from tianshou_marl.trainer.callbacks import Callback, RoundResult, Training, TrainingEnvs
from tianshou_marl.trainer.evaluation import Evaluation, evaluate, load_policy, play, tournament
from tianshou_marl.trainer.monitor import TrainingWarning

__all__ = [
    "Callback",
    "Evaluation",
    "RoundResult",
    "SweptRun",
    "Training",
    "TrainingEnvs",
    "TrainingWarning",
    "evaluate",
    "load_policy",
    "offpolicy_trainer",
    "onpolicy_trainer",
    "play",
    "resume",
    "sweep",
    "tournament",
    "train",
]

# Sweeps stand on this package, and can also be imported from it.
__getattr__ = lazy_names(__name__, {"tianshou_marl.sweep": "sweep SweptRun"})
