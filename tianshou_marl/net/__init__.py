"""Agent networks, critics and mixers. Nothing here needs Tianshou."""

from tianshou_marl.net._agent import AgentNet, CriticNet
from tianshou_marl.net._duplex import QPLEXMixer
from tianshou_marl.net._joint import CounterfactualQNet, JointQNet, StateValueNet
from tianshou_marl.net._mixers import CentralMixer, Mixer, QMixer
from tianshou_marl.net._packing import Packing
from tianshou_marl.net._paths import reference_path
from tianshou_marl.net._recurrence import AgentOutput

__all__ = [
    "AgentNet",
    "AgentOutput",
    "CentralMixer",
    "CounterfactualQNet",
    "CriticNet",
    "JointQNet",
    "Mixer",
    "Packing",
    "QMixer",
    "QPLEXMixer",
    "StateValueNet",
    "reference_path",
]
