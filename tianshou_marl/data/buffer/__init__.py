"""The replay buffer, which stores each observation once."""

import sys

from tianshou_marl.data.buffer._buffer import TeamReplayBuffer, check_buffer_fits

# Pickles of release 0.1.0 name these modules where they were then.
for _name in ("_buffer", "_observations", "_storage", "_table"):
    sys.modules[f"tianshou_marl.data.{_name}"] = sys.modules[f"{__name__}.{_name}"]
