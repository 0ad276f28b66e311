"""Several teams that learn in one game, and self-play. Each team's learner is an ordinary policy."""

from tianshou_marl.env import GameEnv
from tianshou_marl.games._buffer import GameBuffer
from tianshou_marl.games._frozen import FrozenPolicy, Player, Source
from tianshou_marl.games._policy import GamePolicy
from tianshou_marl.games._pool import Pool
from tianshou_marl.games._ratings import points_of, ratings
from tianshou_marl.games._self_play import SelfPlayPolicy, check_symmetric
from tianshou_marl.vector import BatchedGameEnv

__all__ = ["BatchedGameEnv", "FrozenPolicy", "GameBuffer", "GameEnv", "GamePolicy", "Pool", "SelfPlayPolicy"]
