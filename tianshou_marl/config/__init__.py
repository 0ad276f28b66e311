"""From a preset, a file and a user's settings to the one validated record that decides a run."""

from typing import TYPE_CHECKING

from tianshou_marl._lazy import lazy_names
from tianshou_marl.config._schema import arguments_of, format_help
from tianshou_marl.config._settings import ReplaySettings, RolloutSettings, Settings, linear

if TYPE_CHECKING:
    from tianshou_marl.config._components import ClassChoice, Components, Env, find_class
    from tianshou_marl.config._environments import (
        FITS_ONE_SIZE,
        EnvFactory,
        check_same_actions,
        check_same_team,
        spec_of,
    )
    from tianshou_marl.config._fitting import episodes_to_test
    from tianshou_marl.config._game_config import GameConfig, config_for_new_run, config_of_run
    from tianshou_marl.config._game_envs import GameFactory
    from tianshou_marl.config._memory import check_memory
    from tianshou_marl.config._options import Options
    from tianshou_marl.config._run_config import (
        RunConfig,
        output_options,
        settings_over,
        starting_weights,
        versions,
    )
    from tianshou_marl.config._seeds import derive_seed, episode_seeds
    from tianshou_marl.config._teams import is_game_key, read_teams, teams_over

# These load PyTorch and Tianshou, which `--help` should not wait for.
__getattr__ = lazy_names(
    __name__,
    {
        "._components": "ClassChoice Components Env find_class",
        "._environments": "FITS_ONE_SIZE EnvFactory check_same_actions check_same_team spec_of",
        "._fitting": "episodes_to_test",
        "._game_config": "GameConfig config_for_new_run config_of_run",
        "._game_envs": "GameFactory",
        "._memory": "check_memory",
        "._options": "Options",
        "._run_config": "RunConfig output_options settings_over starting_weights versions",
        "._seeds": "derive_seed episode_seeds",
        "._teams": "is_game_key read_teams teams_over",
    },
)
