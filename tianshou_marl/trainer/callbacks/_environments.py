"""Changes to the training environments, wherever they live, kept so that new ones can be given them too."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial, reduce
from typing import Any, Literal, NamedTuple

from tianshou_marl.config import derive_seed
from tianshou_marl.errors import BadTypeError, BadValueError
from tianshou_marl.trainer._journal import packed, unpacked
from tianshou_marl.vector import (
    JaxMarlVectorEnv,
    TeamVectorEnv,
    apply_to_envs,
    process_restored,
    seed_globals,
)


class Change(NamedTuple):
    """``value`` is packed. It was made after ``step`` steps or, with None, before the first episodes."""

    kind: Literal["get", "set", "call"]
    name: str
    value: Any
    step: int | None = None


class TrainingEnvs:
    """The environments that a run trains in, even if they are in other processes.

    Evaluations have environments of their own, which stay as they were built. A ``name`` is an attribute of
    your environment, and may be dotted, as in ``"world.size"``. A batched simulator is one environment.

    Changes are kept in the checkpoint, and are made again in environments that `resume` or ``rebuild_envs``
    builds. With a ``lag``, that many rounds have been collected already, so a change comes after them.
    """

    def __init__(self, carry_out: Callable[[Change], list[Any]]) -> None:
        self._carry_out = carry_out

    def get(self, name: str) -> list[Any]:
        """A copy of each environment's attribute."""
        return self._send("get", name, None)

    def set(self, name: str, value: Any) -> None:
        """Set an attribute, which must exist, in every environment."""
        self._send("set", name, value)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every environment, and give the results."""
        return self._send("call", name, (args, kwargs))

    def _send(self, kind: Literal["get", "set", "call"], name: str, value: Any) -> list[Any]:
        try:
            change = Change(kind, name, packed(value))
        except TypeError as error:
            raise BadTypeError(
                f"{name} is given {error}, which a checkpoint cannot hold. Keep to numbers, text, arrays, "
                "tensors, lists and dicts."
            ) from None
        # Rounds that are ahead may be collected meanwhile, in this process or not.
        with process_restored():
            return self._carry_out(change)


class EnvChanges:
    """Makes changes in a vector environment, in the process that holds it."""

    def __init__(self, envs: Any, seed: int) -> None:
        self._envs, self._seed = envs, seed
        self._made: list[Change] = []
        #: Those that a resumed run had made, and has not come to again. The earliest is last.
        self._waiting: list[Change] = []

    def make(self, change: Change) -> list[Any]:
        results = self._apply([change])
        if change.kind == "set":  # Only a call in between could have seen the earlier value.
            calls = [index for index, each in enumerate(self._made) if each.kind == "call"]
            since = calls[-1] + 1 if calls else 0
            self._made[since:] = [each for each in self._made[since:] if each.name != change.name]
        if change.kind != "get":
            self._made.append(change)
        return results

    def expect(self, changes: Sequence[Change]) -> None:
        self._waiting = list(reversed(changes))

    def catch_up(self, step: int) -> None:
        while self._waiting and (self._waiting[-1].step or 0) <= step:
            self.make(self._waiting.pop())

    def make_again(self) -> None:
        """For environments that have just been rebuilt."""
        if self._made:
            self._apply(self._made)

    def _apply(self, changes: Sequence[Change]) -> list[Any]:
        envs = self._envs
        if isinstance(envs, TeamVectorEnv):
            return apply_to_envs(envs, [partial(_apply, changes, self._seed, i) for i in range(len(envs))])
        if isinstance(envs, JaxMarlVectorEnv) and changes[0].kind != "get":
            raise BadValueError(
                "A JaxMARL environment is compiled, and would not notice the change. Train a run for each "
                "stage instead, with other env_kwargs and with init_from."
            )
        return [_apply(changes, self._seed, 0, envs.env)]


def _apply(changes: Sequence[Change], seed: int, index: int, env: Any) -> Any:
    """Gives the last one's result."""
    result = None
    for kind, name, value, step in changes:
        *path, last = name.split(".")
        try:
            owner = reduce(getattr, path, env)
            found = getattr(owner, last)
        except AttributeError:
            raise BadValueError(
                f"The environment has no attribute {name!r}. Check the spelling, and give it one in its "
                "constructor."
            ) from None
        if kind == "set":
            setattr(owner, last, deepcopy(unpacked(value)))
            continue
        if kind == "call":
            args, kwargs = deepcopy(unpacked(value))
            with process_restored():
                seed_globals(derive_seed(seed, f"changing {index}", step or 0))
                found = found(*args, **kwargs)
        result = deepcopy(found)
    return result
