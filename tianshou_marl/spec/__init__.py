"""A team as plain data, and the translation between its agents' own spaces and a network's arrays."""

from tianshou_marl.spec._action_spec import ActionSpec, AgentActions
from tianshou_marl.spec._actions import ActionCodec, mask_in
from tianshou_marl.spec._agent_codec import AgentCodec
from tianshou_marl.spec._differences import action_difference, action_form, unit_difference
from tianshou_marl.spec._entities import (
    joined_fields,
    length_of,
    plain_actions,
    plain_entries,
    sets_in,
)
from tianshou_marl.spec._game import GameSpec, seat_difference
from tianshou_marl.spec._observations import (
    Arrays,
    BadView,
    Path,
    ViewCodec,
    lay_out,
    leaves_of,
    path_text,
    unpacked,
)
from tianshou_marl.spec._parts import PartsCodec, codec_for
from tianshou_marl.spec._team import MAX_CHOICES, EntitySet, Field, Space, TeamSpec, actions_in, fault_in_sets
from tianshou_marl.spec._trees import Tree, map_leaves, stack

__all__ = ["EntitySet", "Field", "GameSpec", "Space", "TeamSpec"]
