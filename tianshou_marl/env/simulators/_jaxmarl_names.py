"""JaxMARL's environments by name, imported as quickly as they can be."""

import importlib.util
import os
import sys
from contextlib import redirect_stdout
from typing import Any

from tianshou_marl.env._benchmarks import require, unknown_name


def make_named(name: str, kwargs: dict[str, Any]) -> Any:
    # JAX would otherwise take three quarters of a GPU's memory, which the learner and other runs share.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    _postpone("jaxmarl")
    require("jaxmarl", f"jaxmarl:{name}")
    from tianshou_marl.env.simulators._jax_batches import keeping_small_programs

    # JaxMARL prints as it loads, and standard output may be someone's data.
    with redirect_stdout(sys.stderr), keeping_small_programs():
        _postpone("jaxmarl.environments")
        from jaxmarl.environments.smax import HeuristicEnemySMAX, smax_env

        battles = {f"smax/{key}": scenario for key, scenario in smax_env.MAP_NAME_TO_SCENARIO.items()}
        if name in battles:
            return HeuristicEnemySMAX(scenario=battles[name], **kwargs)
        from jaxmarl import make, registered_envs

        if name not in registered_envs:
            raise unknown_name(name, [*battles, *registered_envs], "jaxmarl:")
        return make(name, **kwargs)


def _postpone(package: str) -> None:
    """Let a package's modules be imported, and run its ``__init__`` only when one of its names is asked for.

    JaxMARL's imports every environment, and each compiles its constants, which takes seconds in all.
    """
    spec: Any = None if package in sys.modules else importlib.util.find_spec(package)
    if spec is None:
        return
    module: Any = importlib.util.module_from_spec(spec)

    def finish(name: str) -> Any:
        del module.__getattr__
        spec.loader.exec_module(module)
        return getattr(module, name)

    module.__getattr__, sys.modules[package] = finish, module
    parent, _, child = package.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
