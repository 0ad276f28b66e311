"""Any multi-agent environment as one Gymnasium environment with an agent axis."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym

from tianshou_marl.env._entities import Declaration
from tianshou_marl.env._options import SUM, GlobalState, Learners, Others, TeamOptions, TeamReward
from tianshou_marl.env._pooling import open_questions
from tianshou_marl.env.adapters import SourceError, adapter_for, owner_of, unwrap
from tianshou_marl.env.team import Layout, Observation, Team, Transition
from tianshou_marl.errors import BadTypeError, BadValueError

_MAX_MOVES_WITHOUT_A_LEARNER = 100_000
_MAX_EPISODES_WITHOUT_A_LEARNER = 100


class TeamEnv(gym.Env):
    """A team as one Gymnasium environment, which stock Tianshou collectors and buffers accept.

    The observation is a dict of ``obs``, ``mask``, ``available``, ``alive``, ``active``,
    ``last_action``, ``global_state`` and ``step``. The action is one index per learner or, if any is
    continuous, a row for each, as ``team_spec.actions`` lays it out. The reward is the team's.
    The info has ``rewards``, ``duration`` and, if there are any, ``metrics``. Attributes that
    it lacks are read from and set on the environment inside, so ``set_env_attr`` reaches that.

    Args:
        env: A PettingZoo environment, parallel or turn-based; one in RLlib's or SMAC's style; or one of
            Gymnasium or the old Gym, with several agents or one.
        team_reward: ``"sum"``, ``"mean"``, or a function of the array of the learners' rewards.
        learners: The agents that learn, by name, by kind (``"adversary"`` for ``adversary_0``, ...) or
            by a test of the name. All of them by default.
        others: What the rest do: ``"random"``, a function ``(agent, observation, mask) -> action`` in
            their own spaces, an `Opponent`, or a dict of those by name or kind.
        time_limit: Episodes are truncated after this many of the environment's steps, and a
            ``terminated`` that arrives on that step is taken for the limit.
        is_terminal: Given ``env``, tells whether an end on the ``time_limit`` step was a real one.
        metrics: Names of numeric info values to log, each as the last value that an episode reported.
            A dict can ask for a name's ``"sum"``, ``"mean"`` or ``"max"`` over the episode instead.
        global_state: ``"auto"`` for the environment's own if it has one, ``"observations"`` for the
            learners' joined observations, or ``"none"`` for a single zero.
        channels_first: Where images have their channels, if their shape is misleading.
        agent_axis: Whether the rows, keys or lists of a Gymnasium environment are agents (``True``) or the
            parts of a single agent (``False``), where they could be either.
        state_key: The entry of each agent's observation that holds the global state, and that the agents
            must not see. ``"auto"`` finds the usual names, and ``None`` leaves observations whole.
        obs_sets: Where an observation lists units, for ``encoder="entities"``: by each set's name, its
            ``start``, ``count`` and ``width``, and the ``first_action`` of those that target its units.
        state_sets: Likewise for the environment's own global state.
        split_actions: Give each discrete part of an action its own index, and so an actor-critic a head for
            each. Otherwise up to 65,536 combinations are listed, as Q-learners need.
    """

    def __init__(
        self,
        env: Any,
        *,
        team_reward: TeamReward = SUM,
        learners: Learners = None,
        others: Others = "random",
        time_limit: int | None = None,
        is_terminal: Callable[[Any], bool] | None = None,
        metrics: str | Sequence[str] | Mapping[str, str] = (),
        global_state: GlobalState = "auto",
        channels_first: bool | None = None,
        agent_axis: bool | None = None,
        state_key: str | None = "auto",
        obs_sets: Declaration | None = None,
        state_sets: Declaration | None = None,
        split_actions: bool = False,
    ) -> None:
        if isinstance(unwrap(env), TeamEnv):
            raise BadTypeError(
                "This is a TeamEnv already. Use it as it is, and put wrappers on the environment inside."
            )
        if any(cls.__name__ == "PettingZooEnv" and "tianshou" in cls.__module__ for cls in type(env).__mro__):
            raise BadTypeError(
                "TeamEnv goes in place of PettingZooEnv, around the game itself. In a contest, name the side "
                "that learns: TeamEnv(tictactoe_v3.env(), learners='player_2')."
            )
        self._options = TeamOptions(
            team_reward=team_reward,
            learners=learners,
            others=others,
            time_limit=time_limit,
            is_terminal=is_terminal,
            metrics=metrics,
            global_state=global_state,
            channels_first=channels_first,
            agent_axis=agent_axis,
            state_key=state_key,
            obs_sets=obs_sets,
            state_sets=state_sets,
            split_actions=split_actions,
        )
        self.env = env
        self._adapter = adapter_for(env, self._options)
        self._layout = Layout(self._adapter.roster, self._options)
        self._team = Team(self._layout, self._adapter.state, self._is_terminal)
        self.team_spec = self._layout.spec_with_ids()
        self.observation_space = self._layout.observation_space
        self.action_space = self._layout.action_space
        self.metadata = {"render_modes": [], **(getattr(env, "metadata", None) or {})}
        self.render_mode = getattr(env, "render_mode", None)

    @property
    def _open_questions(self) -> frozenset[str]:
        is_settled = self.metadata.get("pays_shares", False) or not self._adapter.pays_each
        return open_questions(self._options, is_settled)

    def __getattr__(self, name: str) -> Any:
        # Tianshou seeds through seed() if there is one, which would leave the other players unseeded.
        if name in ("env", "seed") or name.startswith("__"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        owner = owner_of(self.env, name, deep=True)
        if name in ("agents", "agent_idx") and not hasattr(owner, name):  # what Tianshou's manager asks for
            raise AttributeError(
                f"A TeamEnv has no {name}, and needs no manager of policies. Give the collectors and the "
                "trainer one policy, tianshou_marl.policy.DQNPolicy(env.team_spec, optim, model=net), and "
                "use that for policy.policies[name] too. The opponent goes into TeamEnv's `others`."
            )
        return getattr(owner, name)

    def __setattr__(self, name: str, value: Any) -> None:
        # What this class or a subclass sets in its own methods is its own, whatever it is called.
        caller = sys._getframe(1)
        is_own = caller.f_locals.get("self") is self and caller.f_code.co_name != "set_wrapper_attr"
        owner = self if is_own else self._owner_of(name)
        (object.__setattr__ if owner is self else setattr)(owner, name, value)

    def __delattr__(self, name: str) -> None:
        owner = self._owner_of(name)
        (object.__delattr__ if owner is self else delattr)(owner, name)

    def _owner_of(self, name: str) -> Any:
        if name in self.__dict__ or hasattr(type(self), name) or name == "seed" or "env" not in self.__dict__:
            return self
        owner = owner_of(self.env, name, deep=True)
        return owner if hasattr(owner, "__dict__") or hasattr(owner, name) else self

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        seed = None if seed is None else int(seed)
        super().reset(seed=seed)
        for _ in range(_MAX_EPISODES_WITHOUT_A_LEARNER):
            try:
                self._team.begin(self._adapter.reset(seed, options), seed)
            except SourceError as error:
                raise BadValueError(f"At reset, {error}") from None
            self._let_others_play()
            if not self._team.over:
                return self._team.first()
            seed = None
        raise BadValueError(
            f"{_MAX_EPISODES_WITHOUT_A_LEARNER} episodes in a row ended before any of "
            f"{list(self.team_spec.agents)} could act. Check `learners`, and that reset() starts afresh."
        )

    def step(self, action: Any) -> Transition:
        team = self._team
        self._move(team.check(action))
        if team.needs_others_to_move():
            self._let_others_play()
        return team.transition()

    def _move(self, indices: Any) -> None:
        team = self._team
        try:
            team.record(self._adapter.step(team.actions(indices)))
        except SourceError as error:
            raise BadValueError(f"At step {team.step + 1}, {error}") from None

    def _let_others_play(self) -> None:
        moves = 0
        while self._team.needs_others_to_move():
            moves += 1
            if moves > _MAX_MOVES_WITHOUT_A_LEARNER:
                raise BadValueError(
                    f"After step {self._team.step}, the episode went on for {moves - 1:,} moves without any "
                    f"of {list(self.team_spec.agents)}. End it in the environment, or pass time_limit."
                )
            self._move(None)

    def _is_terminal(self) -> bool:
        given = self._options.is_terminal
        return bool(given(self.env)) if given else self._adapter.is_terminal()

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def __str__(self) -> str:
        return f"<TeamEnv {self.env}>"
