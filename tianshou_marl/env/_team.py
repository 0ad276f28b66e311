"""One world's learners: frames in and team observations out, action indices in and actions out."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tianshou_marl._actions import mask_in
from tianshou_marl._views import BadView
from tianshou_marl.env._layout import Layout
from tianshou_marl.env._metrics import Metrics
from tianshou_marl.env._others import bystanders
from tianshou_marl.env._source import Frame, SourceError
from tianshou_marl.env._tally import Tally

__all__ = ["Observation", "Team", "Transition"]

Observation = dict[str, Any]
Transition = tuple[Observation, float, bool, bool, dict[str, Any]]


class Team:
    """The state of one episode. Its owner calls ``begin`` and ``first``, then ``actions``, ``record``
    and ``transition`` for each step; several frames may be recorded into one transition."""

    def __init__(self, layout: Layout, state: Callable[[], Any], is_terminal: Callable[[], bool]) -> None:
        self._layout, self._state, self._is_terminal = layout, state, is_terminal
        self._others = bystanders(layout.roster, layout.slots, layout.options.others)
        self._metrics = Metrics(layout.options.metrics, layout.roster.reports_win, layout.slots)
        self._tally = Tally(layout)
        self._everyone = np.ones(len(layout.slots), bool)
        self._warned_of_empty_mask = False
        self._mask: np.ndarray | None = None
        self.step = 0
        self.over = False

    def begin(self, frame: Frame, seed: int | None) -> None:
        self.frame, self.over, self._mask = frame, frame.over, None
        self.step = self._source_steps = 0
        self._last_action = [-1] * len(self._layout.slots)
        self._tally.clear()
        self._metrics.reset()
        for other in self._others:
            other.reset(seed)

    def first(self) -> tuple[Observation, dict[str, Any]]:
        """The result of a reset. Rewards from before the team's first move stay for its first step."""
        self._tally.duration = 0.0
        return self._observe(self._own(self.frame.views)), self._info(np.zeros(len(self._everyone)), 1.0)

    def has_a_say(self) -> bool:
        """Whether the next move involves a learner."""
        if not self._others:
            return True
        if self.frame.turn is not None:
            return self.frame.turn in self._layout.slots
        return any(view is not None for view in self._own(self.frame.views))

    def check(self, action: Any) -> list[int]:
        """The learners' action indices, refused unless their masks allow them. Nothing is changed."""
        mask = self._mask
        if mask is None:
            raise RuntimeError(
                "No episode is under way: call reset() first, and again after an end or error."
            )
        array = np.asarray(action)
        if array.shape != self._everyone.shape or array.dtype.kind not in "iu":
            array = self._as_indices(array, action)
        indices = array.tolist()
        for i, (index, count) in enumerate(zip(indices, self._layout.spec.action_counts, strict=True)):
            # What an absent agent is told reaches nobody.
            if not (0 <= index < count and (mask.item(i, index) or not self._alive[i])):
                waits = self._alive[i] and not self._active[i]
                why = " (it is holding an action or waiting for its turn)" if waits else ""
                raise ValueError(
                    f"{self._at(i)}: action {index} is illegal; its mask allows "
                    f"{np.flatnonzero(mask[i]).tolist()}{why}. Choose within obs['mask']. Tianshou's "
                    "collect(random=True) and action_space.sample() ignore masks: to play at random, call "
                    "policy.set_eps(1) and collect with exploration_noise=True."
                )
        return indices

    def _as_indices(self, array: np.ndarray, action: Any) -> np.ndarray:
        agents = self._layout.spec.agents
        fits = array.shape == (len(agents),) or (array.shape == () and len(agents) == 1)
        if (
            not fits
            or array.dtype.kind not in "iuf"
            or not (np.isfinite(array) & (array == array.round())).all()
        ):
            raise ValueError(
                f"At step {self.step} the action is {action!r:.80}. Give an integer array of shape "
                f"({len(agents)},), with one action index for each of {list(agents)}."
            )
        return array.reshape(-1).astype(np.int64)

    def actions(self, indices: list[int] | None) -> list[Any]:
        """Every agent's action in its own space. Without ``indices``, only the others move."""
        layout, frame = self._layout, self.frame
        self._mask = None
        if indices is None:
            indices = [0] * len(layout.slots)
        elif frame.turn is not None:
            mover = layout.slots.index(frame.turn)
            self._last_action[mover] = indices[mover]
        elif self._alive is self._everyone:
            self._last_action = indices
        else:
            self._last_action = np.where(self._alive, indices, self._last_action).tolist()
            indices = (self._alive * indices).tolist()
        if layout.indices_are_actions:
            return list(indices)
        actions: list[Any] = [None] * len(frame.views)
        for slot, codec, index in zip(layout.slots, layout.actions, indices, strict=True):
            actions[slot] = codec.decode(index)
        for other in self._others:
            try:
                actions[other.slot] = other.act(frame)
            except ValueError as error:
                raise ValueError(f"Agent {other.name!r} at step {self.step}: {error}") from error
        return actions

    def record(self, frame: Frame) -> None:
        """Take in the frame that followed the last actions."""
        turn = self.frame.turn
        try:
            self._tally.add(frame, turn)
            if self._metrics.summaries:
                self._metrics.update(frame)
        except SourceError as error:
            raise ValueError(f"At step {self.step + 1}, {error}") from None
        self.frame = frame
        self._source_steps += 1
        self.over = frame.over or self._source_steps == self._layout.time_limit

    def transition(self) -> Transition:
        """The result of a step, from all that was recorded since the last one."""
        self.step += 1
        views, truncated = self._own(self.frame.views), False
        if self.over:
            views, truncated = self._ending(views)
        reward, rewards, duration = self._tally.take()
        if not math.isfinite(reward):
            raise ValueError(
                f"At step {self.step}, team_reward gave {reward} for the rewards {rewards}. Return a finite number."
            )
        observation = self._observe(views)
        return observation, reward, self.over and not truncated, truncated, self._info(rewards, duration)

    def _ending(self, views: Sequence[Any]) -> tuple[Sequence[Any], bool]:
        """Who is still there in the final observation, and whether their future counts."""
        frame = self.frame
        cut = [view is not None for view in views]
        if frame.over:
            told = [there and flag for there, flag in zip(cut, self._own(frame.truncated), strict=True)]
            at_limit = self._source_steps == self._layout.time_limit
            if any(told) or not at_limit or self._is_terminal():
                cut = told
        if not any(cut):
            return views, False
        return [view if stays else None for view, stays in zip(views, cut, strict=True)], True

    def _own(self, values: Sequence[Any]) -> Sequence[Any]:
        return [values[slot] for slot in self._layout.slots] if self._others else values

    def _info(self, rewards: Any, duration: float) -> dict[str, Any]:
        info: dict[str, Any] = {"rewards": np.array(rewards, np.float32), "duration": duration}
        if self._metrics.summaries:
            info["metrics"] = self._metrics.report(self.over)
        return info

    def _observe(self, views: Sequence[Any]) -> Observation:
        layout = self._layout
        try:
            obs = layout.views.encode(views)
        except BadView as error:
            raise ValueError(f"{self._at(error.slot)}: {error}") from None
        try:
            state = layout.global_state(obs, self._state)
        except BadView as error:
            raise ValueError(
                f"At step {self.step}, {error} Or do without it: TeamEnv(env, global_state='observations')."
            ) from None
        plain = self.frame.infos is None and self.frame.turn is None
        for view in views:
            plain = plain and type(view) is np.ndarray
        if plain:
            mask = available = layout.all_actions
            self._alive = self._active = self._everyone
        else:
            mask, available = self._choices(views)
        self._mask = None if self.over else mask
        return {
            "obs": obs,
            "mask": mask.copy(),
            "available": available.copy(),
            "alive": self._alive.copy(),
            "active": self._active.copy(),
            "last_action": np.array(self._last_action, np.int64),
            "global_state": state,
            "step": np.array(self.step, np.int64),
        }

    def _choices(self, views: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Work out who is alive and who decides, and give the masks after and before holding."""
        layout, frame = self._layout, self.frame
        # A game cut short on an opponent's turn is valued as if the learners were to move.
        turn = frame.turn if frame.turn in layout.slots else None
        available = layout.all_actions.copy()
        alive = [view is not None for view in views]
        active, stuck = list(alive), []
        for i, (slot, view) in enumerate(zip(layout.slots, views, strict=True)):
            if view is None or turn not in (None, slot):
                active[i] = available[i] = False
                continue
            raw = mask_in(view, layout.spec.observation_spaces[i])
            if frame.infos is not None:
                info = frame.infos[slot]
                raw = info.get("action_mask") if raw is None else raw
                active[i] = self._is_active(i, info.get("active"))
            if raw is not None:
                try:
                    flags = layout.actions[i].mask(raw)
                except ValueError as error:
                    raise ValueError(f"{self._at(i)}: {error}") from None
                available[i, : len(flags)] = flags
                if active[i] and not np.count_nonzero(flags):
                    active[i] = False
                    stuck.append(i)
        if stuck and not self.over:
            self._report_empty_mask(
                stuck[0], turn is not None or len(stuck) == sum(v is not None for v in frame.views)
            )
        mask = available.copy()
        for i, decides in enumerate(active):
            if not decides:
                held = self._last_action[i] if alive[i] else -1
                if not np.count_nonzero(available[i]):
                    available[i, max(held, 0)] = True
                mask[i] = False
                mask[i, held if held >= 0 and available[i, held] else available[i].argmax()] = True
        self._alive = self._everyone if all(alive) else np.array(alive)
        self._active = np.array(active)
        return mask, available

    def _is_active(self, i: int, declared: Any) -> bool:
        """Anything but a flag under this common key means something else to the environment."""
        return not (
            isinstance(declared, int | float | np.generic | np.ndarray) and np.size(declared) == 1
        ) or bool(declared)

    def _report_empty_mask(self, i: int, nobody_can_move: bool) -> None:
        problem = f"{self._at(i)}: action_mask allows no action."
        remedy = (
            "Allow at least one, such as doing nothing, or put 'active': False in its info while it waits."
        )
        if nobody_can_move:
            raise ValueError(f"{problem} {remedy}")
        if not self._warned_of_empty_mask:
            self._warned_of_empty_mask = True
            warnings.warn(
                f"{problem} It is taken to be waiting, and repeats its last action. {remedy}", stacklevel=2
            )

    def _at(self, i: int) -> str:
        return f"Agent {self._layout.spec.agents[i]!r} at step {self.step}"
