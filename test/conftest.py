import os
import random
import signal

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("TIANSHOU_MARL_CORES", "1")
torch.set_num_threads(1)
# A shell's background job starts with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Once JAX is loaded nothing can be forked, and each of a run's processes takes seconds to start."""
    items.sort(key=lambda item: item.get_closest_marker("jax") is not None)


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
