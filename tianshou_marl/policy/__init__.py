"""The algorithms. Each is one Tianshou policy for the whole team."""

from tianshou_marl.policy._acting import own_generator
from tianshou_marl.policy._base import BasePolicy
from tianshou_marl.policy._needs import Needs
from tianshou_marl.policy._opponent import as_opponent
from tianshou_marl.policy.off_policy import (
    DQNPolicy,
    FACMACPolicy,
    Loss,
    MADDPGPolicy,
    MASACPolicy,
    MATD3Policy,
    OffPolicyActorCritic,
    QLearner,
    QMIXPolicy,
    QPLEXPolicy,
    QTRANPolicy,
    Steps,
    VDNPolicy,
    WQMIXPolicy,
)
from tianshou_marl.policy.on_policy import ActorCritic, HAPPOPolicy, IACPolicy, IPPOPolicy, MAPPOPolicy
from tianshou_marl.policy.optim import DivergenceError, MuonAdam, ParameterGroup

__all__ = [
    "ActorCritic",
    "BasePolicy",
    "DQNPolicy",
    "DivergenceError",
    "FACMACPolicy",
    "HAPPOPolicy",
    "IACPolicy",
    "IPPOPolicy",
    "Loss",
    "MADDPGPolicy",
    "MAPPOPolicy",
    "MASACPolicy",
    "MATD3Policy",
    "MuonAdam",
    "Needs",
    "OffPolicyActorCritic",
    "ParameterGroup",
    "QLearner",
    "QMIXPolicy",
    "QPLEXPolicy",
    "QTRANPolicy",
    "Steps",
    "VDNPolicy",
    "WQMIXPolicy",
    "as_opponent",
]
