"""Predator-prey with a penalty for hunting alone."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tianshou_marl.env.tasks._drawing import BLANK, BLUE, ORANGE, draw_cells
from tianshou_marl.env.tasks._task import Infos, Observations, Step, Task, require_count, split_reward

__all__ = ["PredatorPrey"]

_EMPTY, _AGENT, _PREY, _WALL = range(4)
_CHANNELS_BY_CONTENT = np.array([[0, 0], [1, 0], [0, 1], [0, 0]], np.float32)
_COLOUR_BY_CONTENT = np.array([BLANK, BLUE, ORANGE])
_STAY, _CATCH = 4, 5
_GONE = 0  # Where a departed agent is kept: a corner of the wall, which sees nothing and can only stay.


class PredatorPrey(Task):
    """Agents on a bounded grid earn a reward for catching a prey together, and a penalty for trying alone.

    The actions are up, down, left, right, stay and catch. Agents move one at a time in random order.
    Then each prey, in random order, is caught if two or more agents beside it chose to catch, and
    leaves the game with them. Otherwise it moves to a random free cell beside it.

    An observation is the flattened ``[row, column, (agents, prey)]`` window of cells up to ``sight``
    away, and the state is the whole grid in the same layout. ``reset`` takes a fixed start as
    ``options={"agents": [(row, column), ...], "prey": [...]}``.

    :param penalty: what a lone catcher adds to the team's reward, for each prey beside it.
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
        require_count("n_agents", n_agents, 2)
        for name, value in {"n_prey": n_prey, "size": size, "sight": sight, "max_cycles": max_cycles}.items():
            require_count(name, value, 1)
        if n_agents + n_prey > size * size:
            raise ValueError(
                f"{n_agents} agents and {n_prey} prey do not fit on a {size}x{size} grid. Raise size."
            )
        if not -math.inf < penalty <= 0 < catch_reward < math.inf:
            raise ValueError(
                "Both are added to the reward, so penalty must be 0 or negative and catch_reward positive, "
                f"but got {penalty} and {catch_reward}."
            )
        super().__init__(
            "predator-prey",
            action_counts=(6,) * n_agents,
            obs_size=2 * (2 * sight + 1) ** 2,
            state_size=2 * size * size,
            max_cycles=max_cycles,
            render_mode=render_mode,
        )
        self.best_return = float(catch_reward * min(n_agents // 2, n_prey))
        self._n_prey, self._catch_reward, self._penalty = n_prey, catch_reward, penalty

        # A cell is an index into a flat grid with a wall as thick as the sight, so no step checks bounds.
        # With so few pieces, plain Python on a bytearray moves them faster than numpy would.
        side = size + 2 * sight
        self._board = np.arange(side * side).reshape(side, side)[sight:-sight, sight:-sight].copy()
        inside = self._board.ravel()
        empty_grid = np.full(side * side, _WALL, np.uint8)
        empty_grid[inside] = _EMPTY
        self._empty_grid = empty_grid.tobytes()
        self._moves = (-side, side, -1, 1)

        reach = np.arange(-sight, sight + 1)
        self._window_by_cell = np.full((side * side, len(reach) ** 2), _GONE)
        self._window_by_cell[inside] = inside[:, None] + (side * reach[:, None] + reach).ravel()
        self._mask_by_cell = np.zeros((side * side, 6), np.int8)
        self._mask_by_cell[inside, :_STAY] = empty_grid[inside[:, None] + self._moves] == _EMPTY
        self._mask_by_cell[:, _STAY] = 1
        self._beside_in_window = len(reach) ** 2 // 2 + np.array([-len(reach), len(reach), -1, 1])

        self._grid = bytearray(self._empty_grid)
        self._cell_of: dict[str, int] = {}
        self._prey: list[int] = []
        self._step = 0

    def _begin(self, options: dict[str, Any]) -> None:
        n_agents = len(self.possible_agents)
        if "agents" in options or "prey" in options:
            cells = self._placed_cells(options)
        else:
            cells = self._rng.choice(self._board.ravel(), n_agents + self._n_prey, replace=False).tolist()
        self._grid = bytearray(self._empty_grid)
        for index, cell in enumerate(cells):
            self._grid[cell] = _AGENT if index < n_agents else _PREY
        self._cell_of = dict(zip(self.possible_agents, cells[:n_agents], strict=True))
        self._prey = cells[n_agents:]
        self._step = 0

    def _placed_cells(self, options: dict[str, Any]) -> list[int]:
        cell_at = {position: int(cell) for position, cell in np.ndenumerate(self._board)}
        agents, prey = options.get("agents", ()), options.get("prey", ())
        cells = [cell_at.get(tuple(np.ravel(position)), _GONE) for position in (*agents, *prey)]
        counts = (len(self.possible_agents), self._n_prey)
        if (len(agents), len(prey)) != counts or len(set(cells) - {_GONE}) != len(cells):
            raise ValueError(
                f"A fixed start needs {counts[0]} 'agents' and {counts[1]} 'prey' on distinct (row, column) "
                f"cells from 0 to {len(self._board) - 1}, but got {options}."
            )
        return cells

    def step(self, actions: Mapping[str, Any]) -> Step:
        agents = self.agents
        chosen = self._read(actions)
        draws = self._rng.random(len(agents) + 2 * len(self._prey)).tolist()
        catchers = self._move_agents(chosen, draws[: len(agents)])
        reward = self._catch_or_move_prey(catchers, draws[len(agents) :])
        self._step += 1

        terminated = {agent: not self._prey or self._cell_of[agent] == _GONE for agent in agents}
        if self._step >= self.max_cycles:
            truncated = {agent: not terminated[agent] for agent in agents}
            self.agents = []
        else:
            truncated = dict.fromkeys(agents, False)
            self.agents = [agent for agent in agents if not terminated[agent]]
        obs, infos = self._observe(agents)
        return obs, split_reward(reward, agents), terminated, truncated, infos

    def _move_agents(self, chosen: list[int], turns: list[float]) -> dict[int, str]:
        """Move in the order of ``turns``, and return those who chose to catch, by their cell."""
        grid, cell_of, moves = self._grid, self._cell_of, self._moves
        catchers = {}
        for _, agent, action in sorted(zip(turns, self.agents, chosen, strict=True)):
            cell = cell_of[agent]
            if action == _CATCH:
                catchers[cell] = agent
            elif action != _STAY and grid[target := cell + moves[action]] == _EMPTY:
                grid[cell], grid[target], cell_of[agent] = _EMPTY, _AGENT, target
        return catchers

    def _catch_or_move_prey(self, catchers: dict[int, str], draws: list[float]) -> float:
        """Settle each prey's fate, with two draws for each, and return the team's reward."""
        grid = self._grid
        up, down, left, right = self._moves
        reward, survivors = 0.0, []
        for _, cell, choice in sorted(zip(draws[::2], self._prey, draws[1::2], strict=True)):
            free, hunters = [], []
            for beside in (cell + up, cell + down, cell + left, cell + right):
                if grid[beside] == _EMPTY:
                    free.append(beside)
                elif beside in catchers:
                    hunters.append(beside)
            grid[cell] = _EMPTY
            if len(hunters) >= 2:
                reward += self._catch_reward
                for beside in hunters:
                    grid[beside] = _EMPTY
                    self._cell_of[catchers.pop(beside)] = _GONE
                continue
            if hunters:
                reward += self._penalty
            if free:
                cell = free[int(choice * len(free))]
            grid[cell] = _PREY
            survivors.append(cell)
        self._prey = survivors
        return reward

    def _contents(self, cells: np.ndarray) -> np.ndarray:
        return np.frombuffer(self._grid, np.uint8).take(cells)

    def _observe(self, agents: list[str]) -> tuple[Observations, Infos]:
        cells = np.array([self._cell_of[agent] for agent in agents])
        windows = self._contents(self._window_by_cell.take(cells, axis=0))
        obs = _CHANNELS_BY_CONTENT.take(windows, axis=0).reshape(len(agents), -1)
        masks = self._mask_by_cell.take(cells, axis=0)
        masks[:, _CATCH] = [
            _PREY in beside for beside in windows.take(self._beside_in_window, axis=1).tolist()
        ]
        infos = {agent: {"action_mask": masks[slot]} for slot, agent in enumerate(agents)}
        return {agent: obs[slot] for slot, agent in enumerate(agents)}, infos

    def state(self) -> np.ndarray:
        return _CHANNELS_BY_CONTENT.take(self._contents(self._board), axis=0).ravel()

    def render(self) -> np.ndarray:
        """The grid, with agents in blue and prey in orange."""
        return draw_cells(_COLOUR_BY_CONTENT[self._contents(self._board)])
