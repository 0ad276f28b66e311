"""The algorithms. Each is one Tianshou policy for the whole team."""

from tianshou_marl.policy._actor_critic import ActorCritic
from tianshou_marl.policy._base import BasePolicy
from tianshou_marl.policy._dqn import DQNPolicy
from tianshou_marl.policy._iac import IACPolicy
from tianshou_marl.policy._muon import MuonAdam
from tianshou_marl.policy._optimizers import DivergenceError
from tianshou_marl.policy._ppo import IPPOPolicy, MAPPOPolicy
from tianshou_marl.policy._qlearner import Loss, QLearner
from tianshou_marl.policy._qmix import QMIXPolicy
from tianshou_marl.policy._qplex import QPLEXPolicy
from tianshou_marl.policy._qtran import QTRANPolicy
from tianshou_marl.policy._steps import Steps
from tianshou_marl.policy._vdn import VDNPolicy
from tianshou_marl.policy._wqmix import WQMIXPolicy

__all__ = [
    "ActorCritic",
    "BasePolicy",
    "DQNPolicy",
    "DivergenceError",
    "IACPolicy",
    "IPPOPolicy",
    "Loss",
    "MAPPOPolicy",
    "MuonAdam",
    "QLearner",
    "QMIXPolicy",
    "QPLEXPolicy",
    "QTRANPolicy",
    "Steps",
    "VDNPolicy",
    "WQMIXPolicy",
]
