"""Networks that read the global state, and turn the agents' utilities into the team's Q."""

from tianshou_marl.net.mixers._base import Mixer, reads_agents
from tianshou_marl.net.mixers._central import CentralMixer
from tianshou_marl.net.mixers._entities import EntityQMixer, fits_any_team, network_for, options_of
from tianshou_marl.net.mixers._qmix import QMixer
from tianshou_marl.net.mixers._qplex import QPLEXMixer
from tianshou_marl.net.mixers._qtran import AdditiveJointQNet, CounterfactualQNet, JointQNet, StateValueNet
