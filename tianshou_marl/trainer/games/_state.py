"""A game's run in memory. The game is collected as one team would be, and each learner updates by itself."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tianshou_marl._compat import RoundTrainer
from tianshou_marl.config import GameConfig, RunConfig, derive_seed
from tianshou_marl.data import TeamReplayBuffer
from tianshou_marl.games import FrozenPolicy, GameBuffer, SelfPlayPolicy
from tianshou_marl.run import Row, Weights
from tianshou_marl.trainer._learner import Learner
from tianshou_marl.trainer._state import RunState, checked_policy
from tianshou_marl.trainer._weights import design_of
from tianshou_marl.trainer.evaluation import GameEvaluations

# The game's own rows serve only Tianshou's statistics, and a collector writes at most this many at once.
_ROWS_PER_ENV = 64
_STANDARD_ERRORS = 2


class GameState(RunState):
    config: GameConfig  # type: ignore[assignment]
    evaluations: Any
    policy: Any
    buffer: GameBuffer

    def _build(self) -> None:
        config, envs = self.config, self._settings.envs
        policies = {name: checked_policy(config.of_learner(name)) for name in config.learners}
        self.policy = config.build_policy(policies)
        buffers = {name: self._buffer_for(name, each) for name, each in config.learners.items()}
        rows = min(_ROWS_PER_ENV, *(each.maxsize // each.buffer_num for each in buffers.values()))
        self.buffer = GameBuffer(self.policy, rows * envs, envs, buffers=buffers)
        self.learners = {
            name: Learner(each, policies[name], buffers[name]) for name, each in config.learners.items()
        }
        self.alarms = []
        # Evaluations take the best action, which keeps changing while self-play nears a mixed strategy.
        self.should_keep_rising = config.spec.is_turn_based or not isinstance(self.policy, SelfPlayPolicy)

    def _buffer_for(self, name: str, config: RunConfig) -> TeamReplayBuffer:
        settings, seats = config.settings, len(self.policy.seats[name])
        size = config.learning.buffer_steps(settings)
        if config.learning.repeat_per_collect is not None:
            # Its rollout may end in the middle of a round, and any one seat may have made every move.
            size = (size + self._settings.step_per_collect) * seats
        seed = derive_seed(settings.seed, f"buffer {name}")
        return TeamReplayBuffer(size, settings.envs * seats, seed=seed, global_state=config.reads_state)

    def load_starting_weights(self) -> None:
        super().load_starting_weights()
        for name, policy in self.policy.policies.items():
            if isinstance(policy, FrozenPolicy):
                trained = FrozenPolicy(policy.spec, self.config.teams[name]["frozen"])
                policy.model.load_state_dict(trained.model.state_dict())
        if isinstance(self.policy, SelfPlayPolicy):
            self.policy.pool.begin(self.policy.learner)

    def _new_evaluations(self) -> Any:
        return GameEvaluations(self.config, self.policy, self.cores.apart)

    def _new_trainer(self) -> RoundTrainer:
        """It only collects, since no one trainer has every learner's schedule."""
        return RoundTrainer(self.policy, self._collection, 1, None)

    def _play_round(self, step: int, end: int) -> list[Mapping[str, float]]:
        self._trainer.collect(end - step)
        results, reported = self.buffer.take_results(), []
        for name, learner in self.learners.items():
            own = self.history.learners.setdefault(name, {"updates": 0})
            stored, repeat = len(learner.buffer), learner.learning.repeat_per_collect
            for _ in range(learner.updates_due(step, end, own["updates"], stored) if stored else 0):
                if repeat is None:
                    metrics = learner.policy.update(learner.settings.batch_size, learner.buffer)
                else:
                    metrics = learner.policy.update(
                        0, learner.buffer, batch_size=learner.settings.batch_size, repeat=repeat
                    )
                    learner.buffer.reset(keep_statistics=True)
                reported.append(self.policy.named(name, metrics))
                own["updates"] += 1
        self.history.updates += len(reported)
        values = {name: [value] for name, value in self.policy.review(results).items()}
        first_seat = self.policy.seats[next(iter(self.learners))][0]
        values["train_return"] = results.returns[:, first_seat].tolist()
        if self.config.self_play is None:
            names = (f"train_{team}_return" for team in self.config.spec.teams)
            values.update(zip(names, results.returns.T.tolist(), strict=True))
        self._count(values.items())
        if self.callbacks:
            self.callbacks.reserve([*values, *self._rates()])
        return reported

    def _rates(self) -> dict[str, float]:
        named = (self.policy.named(name, each.rates()) for name, each in self.learners.items())
        return {key: value for rates in named for key, value in rates.items()}

    def _keep_if_best(self, row: Row, tensors: dict[str, Any]) -> None:
        """Each learner's best weights are its latest that were not clearly worse than its highest return.

        Fixed opponents are soon beaten as well as they can be, while play against better ones still improves.
        From then on the highest return would only pick the luckiest evaluation.
        """
        history, best = self.history, {**tensors, **self.history.best_tensors}
        for name, (mean, error) in self.evaluations.scores.items():
            own = history.learners.setdefault(name, {"updates": 0})
            highest = own["highest"] = max(own.get("highest", [mean, error]), [mean, error])
            if mean >= highest[0] - _STANDARD_ERRORS * math.hypot(error, highest[1]):
                own["best"] = [row["env_step"], mean]
                prefixes = (f"{self.policy.key_of(name)}.", "pool.")
                best.update({key: value for key, value in tensors.items() if key.startswith(prefixes)})
        steps, means = np.transpose([own["best"] for own in history.learners.values()])
        history.best, history.best_tensors = (
            {"env_step": int(steps.max()), "test_return": float(means.mean())},
            best,
        )

    def _as_weights(self, tensors: dict[str, Any], step: int, score: float | None) -> Weights:
        teams = {}
        for name, policy in self.policy.learners.items():
            design = {"prefix": f"{self.policy.key_of(name)}.", "agent_net": design_of(policy)}
            for team, spec in self.policy.teams_of(name).items():
                teams[team] = {**design, "spec": spec.to_dict()}
        first = self.config.spec.teams[next(iter(teams))]
        return Weights(tensors, first, None, step, score, teams, self.config.spec.to_dict())
