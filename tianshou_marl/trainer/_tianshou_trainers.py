"""Tianshou 0.5's two trainer functions, on every Tianshou."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Dict

from tianshou_marl._compat import run_trainer
from tianshou_marl._machine import check_rows_fit
from tianshou_marl.data import TeamReplayBuffer
from tianshou_marl.errors import BadTypeError, BadValueError, check_count, check_number
from tianshou_marl.net import AgentNet
from tianshou_marl.policy import Needs
from tianshou_marl.spec import TeamSpec


def offpolicy_trainer(
    policy: Any,
    train_collector: Any,
    test_collector: Any,
    max_epoch: int,
    step_per_epoch: int,
    step_per_collect: int,
    episode_per_test: int,
    batch_size: int,
    update_per_step: float = 1,
    train_fn: Callable[[int, int], None] | None = None,
    test_fn: Callable[[int, int | None], None] | None = None,
    stop_fn: Callable[[float], bool] | None = None,
    save_best_fn: Callable[[Any], None] | None = None,
    save_checkpoint_fn: Callable[[int, int, int], str] | None = None,
    resume_from_log: bool = False,
    reward_metric: Callable[[np.ndarray], np.ndarray] | None = None,
    logger: Any = None,
    verbose: bool = True,
    show_progress: bool = True,
    test_in_train: bool = True,
) -> dict[str, Any]:
    """Train an off-policy algorithm with the installed Tianshou's trainer, using Tianshou 0.5's arguments.

    Args:
        policy: the policy to train.
        train_collector: collects the training steps into its replay buffer.
        test_collector: plays the test episodes after each epoch. With None there are no tests.
        max_epoch: the largest number of epochs.
        step_per_epoch: how many steps are collected in each epoch.
        step_per_collect: how many steps are collected between rounds of updates.
        episode_per_test: how many episodes each test plays.
        batch_size: how many sequences each update samples.
        update_per_step: how many updates are made for each step collected.
        train_fn: called with the epoch and the step count before each collect, for example to set ε.
        test_fn: called with the same before each test.
        stop_fn: takes the mean test return, and returns True to stop training.
        save_best_fn: called with the policy whenever it has a new best test return.
        save_checkpoint_fn: called by the logger with the epoch, the step count and the update count.
        resume_from_log: take those three counts from the logger's earlier records.
        reward_metric: maps the episodes' returns to their scores. A team does not need one.
        logger: one of Tianshou's loggers.
        verbose: print the result of each epoch.
        show_progress: show a progress bar.
        test_in_train: also test as soon as the training episodes satisfy ``stop_fn``.

    Returns:
        Tianshou 0.5's summary, with ``best_reward``, the numbers of steps and episodes, and timings.
    """
    arguments = dict(locals())
    if getattr(policy, "needs", Needs()).data == "rollouts":
        raise BadTypeError(f"{type(policy).__name__} learns only from fresh rollouts. Use onpolicy_trainer.")
    check_count("step_per_collect", step_per_collect, 1)
    check_count("batch_size", batch_size, 1)
    check_number("update_per_step", update_per_step)
    environments = train_collector.env_num
    collected = -(-step_per_collect // environments) * environments
    if update_per_step and round(update_per_step * collected) == 0:
        raise BadValueError(
            f"update_per_step={update_per_step:g} rounds to no update after {collected} steps, so nothing "
            "would be learned. Raise it, or step_per_collect."
        )
    return _run(on_policy=False, **arguments)


def onpolicy_trainer(
    policy: Any,
    train_collector: Any,
    test_collector: Any,
    max_epoch: int,
    step_per_epoch: int,
    repeat_per_collect: int,
    episode_per_test: int,
    batch_size: int,
    step_per_collect: int | None = None,
    episode_per_collect: int | None = None,
    train_fn: Callable[[int, int], None] | None = None,
    test_fn: Callable[[int, int | None], None] | None = None,
    stop_fn: Callable[[float], bool] | None = None,
    save_best_fn: Callable[[Any], None] | None = None,
    save_checkpoint_fn: Callable[[int, int, int], str] | None = None,
    resume_from_log: bool = False,
    reward_metric: Callable[[np.ndarray], np.ndarray] | None = None,
    logger: Any = None,
    verbose: bool = True,
    show_progress: bool = True,
    test_in_train: bool = True,
) -> dict[str, Any]:
    """Train an on-policy algorithm with the installed Tianshou's trainer, using Tianshou 0.5's arguments.

    It collects a rollout, learns from it and empties the buffer. The result, and the arguments that are not
    listed here, are those of `offpolicy_trainer`.

    Args:
        repeat_per_collect: how many passes are made over each rollout.
        batch_size: how many sequences are in a minibatch, or steps if the networks have no memory.
        step_per_collect: the length of a rollout in steps. The buffer must hold at least that many.
        episode_per_collect: its length in episodes. Give exactly one of these two.
    """
    arguments = dict(locals())
    if getattr(policy, "needs", Needs()).data == "replay":
        raise BadTypeError(f"{type(policy).__name__} learns from replay. Use offpolicy_trainer.")
    if (step_per_collect is None) == (episode_per_collect is None):
        raise BadValueError("Give exactly one of step_per_collect and episode_per_collect.")
    if step_per_collect is not None and train_collector.buffer.maxsize < step_per_collect:
        raise BadValueError(
            f"The buffer holds {train_collector.buffer.maxsize} steps and would lose part of each rollout of "
            f"{step_per_collect}. Make it at least that large."
        )
    return _run(on_policy=True, **arguments)


def _memory_bytes(policy: Any) -> int:
    """A stock buffer also keeps the agents' memory at every step."""
    if not isinstance(policy.model, AgentNet):
        return 0
    core: Any = policy.model.branches[0].core
    return 4 * policy.spec.n_agents * core.memory_size


def _checked_metric(metric: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    def checked(returns: np.ndarray) -> np.ndarray:
        try:
            return metric(returns)
        except IndexError as error:
            raise BadValueError(
                "reward_metric picks an agent's column, but each episode has one return: the learners' own. "
                "Leave reward_metric out, and say whose return counts with TeamEnv(env, learners=NAME)."
            ) from error

    return checked


def _check_environment(policy: Any, envs: Any) -> None:
    if not type(policy).__module__.startswith("tianshou."):
        return
    space = envs.get_env_attr("observation_space", 0)[0]
    is_team = isinstance(space, Dict) and {"alive", "last_action"} <= space.spaces.keys()
    if is_team:
        raise BadTypeError(
            f"Tianshou's {type(policy).__name__} cannot learn in a TeamEnv. Use one of ours, such as "
            "tianshou_marl.policy.DQNPolicy(env.team_spec, optim, model=net), with no manager around it."
        )


def _run(**arguments: Any) -> dict[str, Any]:
    spec, buffer = getattr(arguments["policy"], "spec", None), arguments["train_collector"].buffer
    if isinstance(spec, TeamSpec) and not isinstance(buffer, TeamReplayBuffer):  # which checks for itself
        check_rows_fit(
            buffer.maxsize,
            spec.step_bytes + _memory_bytes(arguments["policy"]),
            " TeamReplayBuffer stores each observation only once.",
        )
    _check_environment(arguments["policy"], arguments["train_collector"].env)
    if isinstance(spec, TeamSpec) and arguments["reward_metric"] is not None:
        arguments["reward_metric"] = _checked_metric(arguments["reward_metric"])
    return run_trainer(**arguments)
