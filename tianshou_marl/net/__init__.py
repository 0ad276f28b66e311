"""Agent networks, critics and mixers. Nothing here needs Tianshou."""

from tianshou_marl.net._agent import AgentNet, CriticNet, Sharing, TeamNet, sibling, step_arrays, unroll
from tianshou_marl.net._heads import ActionHead, GaussianHead, SquashedHead, as_done, encode_action
from tianshou_marl.net._messages import MessageNet
from tianshou_marl.net._moments import RunningMoments
from tianshou_marl.net._packing import Packing
from tianshou_marl.net._q_critic import AgentQCritic, QCritic
from tianshou_marl.net._recurrence import AgentOutput, Observation, is_per_agent, is_recurrent, zero_absent
from tianshou_marl.net._transfer import as_tensors, constant, of_agents, to_array, to_host
from tianshou_marl.net.encoders import make_encoder
from tianshou_marl.net.kernels import reference_path
from tianshou_marl.net.mixers import (
    AdditiveJointQNet,
    CentralMixer,
    CounterfactualQNet,
    EntityQMixer,
    JointQNet,
    Mixer,
    QMixer,
    QPLEXMixer,
    StateValueNet,
    fits_any_team,
    network_for,
    options_of,
    reads_agents,
)

__all__ = [
    "AdditiveJointQNet",
    "AgentNet",
    "AgentOutput",
    "AgentQCritic",
    "CentralMixer",
    "CounterfactualQNet",
    "CriticNet",
    "EntityQMixer",
    "JointQNet",
    "MessageNet",
    "Mixer",
    "Packing",
    "QCritic",
    "QMixer",
    "QPLEXMixer",
    "StateValueNet",
    "make_encoder",
    "reference_path",
]
