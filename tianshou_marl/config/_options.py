"""Every setting that an algorithm offers, by dotted key."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from tianshou_marl._storage import plain
from tianshou_marl.config._components import Components
from tianshou_marl.config._fitting import ceilings, evaluation_defaults
from tianshou_marl.config._presets import is_ours, preset_settings, without_withdrawn
from tianshou_marl.config._schema import NO_DEFAULT, Argument, arguments_of, convert
from tianshou_marl.config._settings import ReplaySettings, RolloutSettings, Settings
from tianshou_marl.config._teams import GAME_KEYS
from tianshou_marl.env import is_benchmark_name
from tianshou_marl.errors import BadTypeError, BadValueError, did_you_mean
from tianshou_marl.net import AgentNet
from tianshou_marl.run import UNTYPED, number_in
from tianshou_marl.spec import TeamSpec

# The policy's arguments that the run's own settings, or the model's, stand for.
_SET_ELSEWHERE = ("lr", "optim", "lr_scheduler", "device", "sharing")
#: Only a stock mixer has these chosen for it: a class of the user's own may count on the constructor's.
MIXER_WIDTHS = ("mixer.embed_size", "mixer.hypernet_size")


class Options:
    def __init__(self, code: Components) -> None:
        self.policy_class, self._code = code.policy_class(), code
        self._needs = self.policy_class.needs
        self.family = RolloutSettings if self._needs.data == "rollouts" else ReplaySettings
        self.accepted = arguments_of(self.policy_class)  # type: ignore[arg-type]
        self._own_networks = code.network_classes()
        for name in self._own_networks.keys() - self.accepted.keys():
            raise BadValueError(f"{self.policy_class.__name__} takes no {name}, so leave out {name}_class.")
        classes = {**self._needs.all_networks, **self._own_networks}
        #: The class of each network that the policy can be given.
        self.networks = {name: cls for name, cls in classes.items() if name in self.accepted}
        of_policy = {
            name: each for name, each in self.accepted.items() if name not in (*_SET_ELSEWHERE, *classes)
        }
        self.groups = {
            "the run": arguments_of(Settings),
            "learning": arguments_of(self.family),
            self.policy_class.__name__: _section("policy", of_policy),
            **{
                f"{name}: {cls.__name__}": _section(name, arguments_of(cls))
                for name, cls in self.networks.items()
            },
        }
        self._arguments = {key: each for group in self.groups.values() for key, each in group.items()}

    def check(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The user's settings, each in its own type."""
        checked = {}
        for key, value in given.items():
            if key.startswith("optim_kwargs.") and isinstance(value, str) and number_in(value) is not None:
                checked[key] = convert(key, value, Argument(int | float, NO_DEFAULT, "", object))
            elif key.startswith(UNTYPED):
                checked[key] = _storable(key, value)
            elif key in self._arguments:
                checked[key] = convert(key, _storable(key, value), self._arguments[key])
            else:
                raise BadValueError(self._unknown(key))
        return checked

    def has(self, key: str) -> bool:
        return key in self._arguments or key.startswith(UNTYPED)

    def _unknown(self, key: str) -> str:
        problem = f"{self.policy_class.__name__} has no setting {key!r:.80}."
        if key == "config":
            return "One config cannot name another. Copy that file's settings into this one."
        for family, users in (
            (ReplaySettings, "Q-learners and others that learn from replay"),
            (RolloutSettings, "actor-critics that learn from rollouts"),
        ):
            if key in arguments_of(family):
                return f"{problem} It is for {users}."
        others = (
            "out",
            "config",
            "quiet",
            "env_kwargs",
            "optim_kwargs",
            "model_class",
            "mixer_class",
            *GAME_KEYS,
        )
        hint = did_you_mean(key, [*self._arguments, *others])
        return problem + (hint or f" If it is the environment's, write 'env_kwargs.{key:.80}'.")

    def complete(
        self, given: Mapping[str, Any], spec: TeamSpec | None, *, is_resolved: bool = False
    ) -> dict[str, Any]:
        """Checked settings with every default filled in, but for networks that the policy builds itself.

        A run's own config ``is_resolved``. What it lacks came in a later release, and so stays switched off.
        """
        preset = {} if is_resolved else self._preset(given, spec)
        like_model = set(self._needs.like_model)
        wanted = [*given, *(key for key in preset if key.partition(".")[0] in like_model)]
        passed = {"", "policy", "optim_kwargs", *self.passed_networks(wanted)}
        values = {
            key: each.default
            for key, each in self._arguments.items()
            if each.default is not NO_DEFAULT and key.rpartition(".")[0] in passed - like_model
        }
        values.update({key: value for key, value in preset.items() if key.rpartition(".")[0] in passed})
        values.update(given)
        if spec and not is_resolved:
            self._fit(values, given, spec)
        return {**{key: values[key] for key in self._arguments if key in values}, **values}

    def _fit(self, values: dict[str, Any], given: Mapping[str, Any], spec: TeamSpec) -> None:
        """Fit a new run's defaults to its size, and to whose code it runs."""
        most = ceilings(values, spec, self.reads_state(values))
        fitted: dict[str, Any] = {key: min(values[key], most[key]) for key in most.keys() & values.keys()}
        fitted.update(evaluation_defaults(values, given, spec))
        # A new StarCraft takes long to launch, and does not repeat its episodes in any case.
        env = self._code.env
        fitted["rebuild_envs"] = is_benchmark_name(env) and not str(env).startswith("smac:")
        if self._code.has_own_classes:  # They may count on acting and learning in one object.
            fitted["lag"] = 0
        values.update({key: value for key, value in fitted.items() if key not in given})

    def reads_state(self, values: Mapping[str, Any]) -> bool:
        """False only where the class itself says so, and no network has been changed to read it."""
        is_declared = "needs" in vars(self.policy_class) and not self._needs.reads_state
        return not is_declared or bool(self._own_networks or values.get("critic.use_state"))

    def _preset(self, given: Mapping[str, Any], spec: TeamSpec | None) -> dict[str, Any]:
        """Where a researcher's constructor declares an argument, its default stands."""
        name, steps = (given.get(key, self._arguments[key].default) for key in ("preset", "steps"))
        if spec and given.get("episode_steps"):
            spec = replace(spec, max_episode_steps=given["episode_steps"])
        preset = preset_settings(
            name, self.policy_class, spec, steps, self._set_readers(given, spec), self._core(given)
        )
        if not (self._is_ours("lr") and self._is_ours("optim")):
            preset = {**without_withdrawn(preset, {"optim": None}), "lr": None, "optim": None}
        ours = {key for key, each in self._arguments.items() if self._takes_preset(key, each)}
        theirs = {
            key: each.default
            for key, each in self._arguments.items()
            if key not in ours and each.default is not NO_DEFAULT
        }
        preset = without_withdrawn({**self._like_model(preset), **preset}, {**theirs, **given})
        return self.check(
            {key: value for key, value in preset.items() if key in ours or key.startswith(UNTYPED)}
        )

    def _core(self, given: Mapping[str, Any]) -> str | None:
        """The user's choice, if there is one. A model of the user's own is taken to have a memory."""
        if given.get("critic.core") not in (None, "mlp"):
            return given["critic.core"]
        return given.get("model.core", "own" if "model" in self._own_networks else None)

    def _set_readers(self, given: Mapping[str, Any], spec: TeamSpec | None) -> set[str]:
        """The networks that read sets of units by default. Classes of the user's own expect flat ones."""
        is_stock = is_ours(self.policy_class) and not self._own_networks
        usual = "entities" if is_stock and spec and spec.obs_sets else None
        has_sets = given.get("model.encoder", usual) == "entities" and "model" not in self._own_networks
        return self.networks.keys() - self._own_networks.keys() if has_sets else set()

    def passed_networks(self, keys: Iterable[str]) -> list[str]:
        """The networks that are built from settings. The policy is left to build the others."""
        mentioned = {key.partition(".")[0] for key in keys} | self._own_networks.keys()
        unasked = {name for name in self.networks if self._is_ours(name) or name in self._needs.networks}
        return [name for name in self.networks if name in mentioned | (unasked - set(self._needs.like_model))]

    def _takes_preset(self, key: str, argument: Argument) -> bool:
        """A network of the user's own does where it leaves the value open, or only passes it on."""
        section, _, name = key.partition(".")
        if key in MIXER_WIDTHS and section in self._own_networks:
            return False
        if section not in self._own_networks or is_ours(argument.declared_by):
            return is_ours(argument.declared_by)
        is_passed_on = name not in inspect.signature(argument.declared_by).parameters
        return is_passed_on or argument.default is None or argument.default is NO_DEFAULT

    def _like_model(self, preset: Mapping[str, Any]) -> dict[str, Any]:
        """A critic cannot copy the design of a model of the user's own, so it gets the preset's."""
        if issubclass(self._own_networks.get("model", AgentNet), AgentNet):
            return {}
        names = [name for name in ("encoder", "use_last_action") if f"model.{name}" in preset]
        return {f"{net}.{name}": preset[f"model.{name}"] for net in self._needs.like_model for name in names}

    def _is_ours(self, name: str) -> bool:
        return name in self.accepted and is_ours(self.accepted[name].declared_by)

    def with_defaults(
        self, given: Mapping[str, Any], spec: TeamSpec | None
    ) -> dict[str, dict[str, Argument]]:
        """The groups as ``--help`` shows them."""
        values = self.complete(given, spec)
        return {
            title: {key: each._replace(default=values.get(key, NO_DEFAULT)) for key, each in group.items()}
            for title, group in self.groups.items()
        }


def _section(name: str, arguments: Mapping[str, Argument]) -> dict[str, Argument]:
    return {
        f"{name}.{key}": each for key, each in arguments.items() if each.kind and _has_plain_default(each)
    }


def _has_plain_default(argument: Argument) -> bool:
    try:
        plain(None if argument.default is NO_DEFAULT else argument.default, "")
    except TypeError:
        return False
    return True


def _storable(key: str, value: Any) -> Any:
    try:
        return plain(value, key)
    except TypeError as error:
        home = "a function that builds the environment" if key.startswith("env_") else "a class of your own"
        raise BadTypeError(f"{error}, since the run's config must hold it. Put it into {home}.") from None
