"""Any multi-agent environment as one team."""

from tianshou_marl.env._benchmarks import published_scale
from tianshou_marl.env._game_env import GameEnv
from tianshou_marl.env._options import Opponent, TeamOptions, kind_of, split_options
from tianshou_marl.env._pooling import open_questions, pooling_warnings
from tianshou_marl.env._registry import (
    BATCHED_PREFIXES,
    as_trained,
    import_users_module,
    is_benchmark_name,
    is_builtin_name,
    make_env,
)
from tianshou_marl.env._spaces import family, members
from tianshou_marl.env._team_env import TeamEnv

__all__ = ["GameEnv", "Opponent", "TeamEnv", "is_builtin_name", "make_env"]
