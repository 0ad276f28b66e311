"""What a run shows and writes down as it goes."""

from tianshou_marl.trainer.monitor._damage import has_ended, is_intact
from tianshou_marl.trainer.monitor._progress import Progress
from tianshou_marl.trainer.monitor._warnings import Diagnostics, TrainingWarning, collapse
from tianshou_marl.trainer.monitor._writer import RunWriter
