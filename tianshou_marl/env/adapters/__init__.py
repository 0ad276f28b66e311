"""One adapter for each environment API. An adapter only reads its API, and gives frames."""

from tianshou_marl.env.adapters._base import Frame, Roster, SourceError, is_holding
from tianshou_marl.env.adapters._choice import adapter_for
from tianshou_marl.env.adapters._layers import owner_of, unwrap
from tianshou_marl.env.adapters._smac import SeededAtLaunch
from tianshou_marl.env.adapters._state import state_entry
from tianshou_marl.env.adapters._turns import TurnAdapter
