"""Predator-prey with a penalty for hunting alone."""

import functools
import math
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from tianshou_marl.env.tasks._drawing import BLANK, BLUE, ORANGE, draw_cells
from tianshou_marl.env.tasks._task import Infos, Observations, Step, Task, split_reward
from tianshou_marl.errors import BadValueError, check_count

_CHANNELS_BY_CONTENT = np.array([[0, 0], [1, 0], [0, 1]], np.float32)
_COLOUR_BY_CONTENT = np.array([BLANK, BLUE, ORANGE])


@functools.cache
def _rules() -> ModuleType:
    """Imported on first use, so that the other tasks do not wait for numba."""
    from tianshou_marl.env.tasks import _hunt

    return _hunt


class PredatorPrey(Task):
    """Agents on a bounded grid earn a reward for catching a prey together, and a penalty for trying alone.

    The actions are up, down, left, right, stay and catch. Agents move one at a time in random order.
    Then each prey, in random order, is caught if two or more agents beside it chose to catch, and
    leaves the game with them. Otherwise it moves to a random free cell beside it. Moving off the grid
    is masked, and so is catching with no prey beside the agent. A move into an occupied cell does nothing.
    The episode terminates when no prey or no agent is left.

    An observation is the flattened ``[row, column, (agents, prey)]`` window of cells up to ``sight``
    away, and the state is the whole grid in the same layout. ``reset`` takes a fixed start as
    ``options={"agents": [(row, column), ...], "prey": [...]}``.

    Args:
        n_agents: the number of agents.
        n_prey: the number of prey.
        size: the length of the grid's side.
        sight: how many cells an agent sees in each direction.
        catch_reward: the team's reward for a catch.
        penalty: what a lone catcher adds to the team's reward, for each prey beside it.
        max_cycles: the time limit.
        render_mode: ``"rgb_array"`` or None.
    """

    def __init__(
        self,
        *,
        n_agents: int = 8,
        n_prey: int = 8,
        size: int = 10,
        sight: int = 2,
        catch_reward: float = 10.0,
        penalty: float = -2.0,
        max_cycles: int = 200,
        render_mode: str | None = None,
    ) -> None:
        check_count("n_agents", n_agents, 2)
        for name, value in {"n_prey": n_prey, "size": size, "sight": sight, "max_cycles": max_cycles}.items():
            check_count(name, value, 1)
        if n_agents + n_prey > size * size:
            raise BadValueError(
                f"{n_agents} agents and {n_prey} prey do not fit on a {size}x{size} grid. Raise size."
            )
        if not -math.inf < penalty <= 0 < catch_reward < math.inf:
            raise BadValueError(
                "Both are added to the reward, so penalty must be 0 or negative and catch_reward positive, "
                f"but got {penalty} and {catch_reward}."
            )
        super().__init__(
            "predator-prey",
            actions=(6,) * n_agents,
            obs_size=2 * (2 * sight + 1) ** 2,
            state_size=2 * size * size,
            max_cycles=max_cycles,
            render_mode=render_mode,
        )
        self.best_return = float(catch_reward * min(n_agents // 2, n_prey))
        self._n_prey, self._catch_reward, self._penalty = n_prey, catch_reward, penalty

        self._sight, self._side = sight, size + 2 * sight
        cells = np.arange(self._side**2, dtype=np.int64).reshape(self._side, self._side)
        self._board = cells[sight:-sight, sight:-sight].copy()
        self._place([], [])

    def _place(self, agents: list[int], prey: list[int]) -> None:
        rules = _rules()
        self._agent_cells, self._prey_cells = np.array(agents, np.int64), np.array(prey, np.int64)
        self._grid = np.full(self._side**2, rules.WALL, np.uint8)
        self._grid[self._board] = rules.EMPTY
        self._grid[self._agent_cells] = rules.AGENT
        self._grid[self._prey_cells] = rules.PREY
        self._prey_left = len(prey)
        self._step = 0

    def _begin(self, options: dict[str, Any]) -> None:
        n_agents = len(self.possible_agents)
        if "agents" in options or "prey" in options:
            cells = self._fixed_start(options)
        else:
            cells = self._rng.choice(self._board.ravel(), n_agents + self._n_prey, replace=False).tolist()
        self._place(cells[:n_agents], cells[n_agents:])

    def _fixed_start(self, options: dict[str, Any]) -> list[int]:
        cell_at = {position: int(cell) for position, cell in np.ndenumerate(self._board)}
        agents, prey = options.get("agents", ()), options.get("prey", ())
        positions = [tuple(np.ravel(position)) for position in (*agents, *prey)]
        counts = (len(self.possible_agents), self._n_prey)
        if (len(agents), len(prey)) != counts or len(cell_at.keys() & positions) != len(positions):
            raise BadValueError(
                f"A fixed start needs {counts[0]} 'agents' and {counts[1]} 'prey' on distinct (row, column) "
                f"cells from 0 to {len(self._board) - 1}, but got {options}."
            )
        return [cell_at[position] for position in positions]

    def step(self, actions: Mapping[str, Any]) -> Step:
        rules, agents = _rules(), self.agents
        chosen = np.array(self._read(actions))
        draws = self._rng.random(len(agents) + 2 * self._n_prey)
        caught, missed = rules.advance(
            self._grid, self._side, self._agent_cells, self._prey_cells, chosen, draws
        )
        rewards = split_reward(caught * self._catch_reward + missed * self._penalty, agents)
        obs, infos = self._observe(agents)

        terminated, truncated = dict.fromkeys(agents, False), dict.fromkeys(agents, False)
        if caught:
            self._prey_left -= caught
            stays = (self._agent_cells != rules.GONE) & (self._prey_left > 0)
            terminated = dict(zip(agents, (~stays).tolist(), strict=True))
            self._agent_cells = self._agent_cells[stays]
            self.agents = [agent for agent in agents if not terminated[agent]]
        self._step += 1
        if self._step >= self.max_cycles:
            truncated.update(dict.fromkeys(self.agents, True))
            self.agents = []
        return obs, rewards, terminated, truncated, infos

    def _observe(self, agents: list[str]) -> tuple[Observations, Infos]:
        windows = np.zeros((len(agents), 2 * (2 * self._sight + 1) ** 2), np.float32)
        masks = np.zeros((len(agents), 6), np.int8)
        _rules().observe(self._grid, self._side, self._sight, self._agent_cells, windows, masks)
        infos = {agent: {"action_mask": masks[row]} for row, agent in enumerate(agents)}
        return {agent: windows[row] for row, agent in enumerate(agents)}, infos

    def state(self) -> np.ndarray:
        return _CHANNELS_BY_CONTENT.take(self._grid.take(self._board), axis=0).ravel()

    def render(self) -> np.ndarray:
        """The grid, with agents in blue and prey in orange."""
        return draw_cells(_COLOUR_BY_CONTENT[self._grid[self._board]])
