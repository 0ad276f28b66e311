"""Any multi-agent environment as one team."""

from tianshou_marl.env._names import is_builtin_name, make_env
from tianshou_marl.env._team_env import TeamEnv

__all__ = ["TeamEnv", "is_builtin_name", "make_env"]
