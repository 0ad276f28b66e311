"""Noticing that a subclass's ``process_fn`` has changed the rewards."""

import numpy as np
from tianshou.data import Batch, ReplayBuffer

from tianshou_marl.net import to_array


def shaping_metrics(batch: Batch, buffer: ReplayBuffer) -> dict[str, float]:
    """The mean and the largest size of what was added to the trained rows' rewards, if anything was."""
    if not all(key in batch for key in ("rew", "index", "trained")) or batch.rew.ndim != 1:
        return {}
    added = (to_array(batch.rew) - buffer.rew[batch.index].astype(np.float32))[batch.trained]
    return {"shaping": float(added.mean()), "shaping_max": float(np.abs(added).max())} if added.any() else {}
