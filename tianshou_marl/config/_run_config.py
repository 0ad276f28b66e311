"""All that decides a run: its code and its resolved settings."""

import inspect
import platform
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

import tianshou_marl
from tianshou_marl._storage import plain
from tianshou_marl.config._components import Components
from tianshou_marl.config._environments import EnvFactory
from tianshou_marl.config._fitting import remarks, warn_if_buffer_was_cut
from tianshou_marl.config._options import MIXER_WIDTHS, Options
from tianshou_marl.config._presets import without_withdrawn
from tianshou_marl.config._schema import Argument, convert
from tianshou_marl.config._seeds import derive_seed
from tianshou_marl.config._settings import ReplaySettings, RolloutSettings, Settings
from tianshou_marl.config._teams import is_game_key
from tianshou_marl.env import as_trained, published_scale
from tianshou_marl.errors import BadValueError, did_you_mean
from tianshou_marl.net import AgentNet, QMixer
from tianshou_marl.policy import BasePolicy, MuonAdam
from tianshou_marl.run import (
    CONFIG,
    CONFIG_FORMAT,
    Run,
    Weights,
    flatten,
    nest,
    read_config,
    read_weights,
    what_is,
)
from tianshou_marl.spec import TeamSpec
from tianshou_marl.vector import seed_globals

_NOT_SETTINGS = (
    "format",
    "versions",
    "out",
    "quiet",
    "callbacks",
    *(field.name for field in fields(Components)),
)
_LIBRARIES = ("tianshou", "torch", "numpy", "gymnasium", "pettingzoo")


def versions() -> dict[str, str]:
    ours = {"tianshou_marl": tianshou_marl.__version__, "python": platform.python_version()}
    return {**ours, **{name: version(name) for name in _LIBRARIES}}


def settings_in(config: Mapping[str, Any]) -> dict[str, Any]:
    return flatten(
        {key: value for key, value in config.items() if not (key in _NOT_SETTINGS or is_game_key(key))}
    )


def output_options(config: Any, out: Any, quiet: bool) -> tuple[Any, bool]:
    """The folder and the silence that the caller asks for, or else the file ``config`` does."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They come when the settings are read.
        written = {} if config is None else read_config(config)
    folder = convert("out", written.get("out"), Argument(str | None, None, "", object))
    silent = convert("quiet", written.get("quiet", False), Argument(bool, False, "", object))
    return (folder if out is None else out), quiet or silent


def settings_over(config: Mapping[str, Any], given: Mapping[str, Any], source: object) -> dict[str, Any]:
    """The settings in the file ``source``, overridden by those that are ``given`` beside it."""
    own = settings_in(config)
    preset = own.get("preset", Settings.preset)
    if "versions" in config and given.get("preset", preset) != preset:
        raise BadValueError(
            f"{source} is a run's config, which spells out every setting, so another preset would change "
            "nothing. Leave the file out, or write one with only your own settings."
        )
    return {**without_withdrawn(own, given), **given}


class RunConfig:
    def __init__(self, code: Components, options: Options, values: dict[str, Any], spec: TeamSpec) -> None:
        self.code, self.spec, self._options = code, spec, options
        self._values, self.reads_state = values, options.reads_state(values)
        #: What was chosen for a new run that its user might not expect.
        self.remarks: list[str] = []
        self._sections = defaultdict(dict, nest(values))
        self.settings = Settings(**_fields_of(Settings, values))
        if 0 < values.get("eps_steps", 0) < 1:  # in steps, so that extending the run does not raise ε again
            values["eps_steps"] = round(values["eps_steps"] * self.settings.steps)
        self.learning: ReplaySettings | RolloutSettings = options.family(**_fields_of(options.family, values))
        self.learning.check(self.settings)

    @classmethod
    def for_new_run(cls, code: Components, config: Any, settings: Mapping[str, Any]) -> "RunConfig":
        """``settings`` come before those in the file ``config``, and those before the defaults."""
        from_file = {} if config is None else read_config(config)
        code = code.completed_by(from_file, config)
        if code.algorithm is None or code.env is None:
            raise BadValueError("Name an algorithm and an environment, as in `train qmix predator-prey`.")
        options = Options(code)
        given = options.check(settings_over(from_file, options.check(flatten(settings)), config))
        if given.get("init_from"):
            given = {**options.check(_design_in(starting_weights(given["init_from"]), options)), **given}
        given = {**flatten({"env_kwargs": published_scale(code.env)}), **given}
        spec, measured = EnvFactory(code.env, nest(given).get("env_kwargs", {})).probe(given)
        config = cls(code, options, options.complete({**given, **measured}, spec), spec)
        config.remarks = remarks(config._values, given, spec, was_measured=bool(measured))
        if "buffer_size" not in given:
            warn_if_buffer_was_cut(config._values, spec, config.reads_state)
        return config

    @classmethod
    def of_run(cls, run: Run, code: Components, spec: TeamSpec, **changes: Any) -> "RunConfig":
        code = code.completed_by(run.config, run.path / CONFIG)
        options = Options(code)
        changes = {key: value for key, value in changes.items() if value is not None}
        unsaid = flatten({"env_kwargs": as_trained(run.config["env"], spec)})
        given = options.check({**unsaid, **settings_in(run.config), **changes})
        return cls(code, options, options.complete(given, spec, is_resolved=True), spec)

    def changed(self, values: Mapping[str, Any]) -> "RunConfig":
        config = RunConfig(self.code, self._options, {**self._values, **values}, self.spec)
        config.remarks = self.remarks
        return config

    @property
    def learners(self) -> "dict[str, RunConfig]":
        """As in a game's config. A single team has no name."""
        return {"": self}

    @property
    def environments(self) -> EnvFactory:
        assert self.code.env is not None
        return EnvFactory(self.code.env, self._sections["env_kwargs"])

    def to_dict(self) -> dict[str, Any]:
        head = CONFIG_FORMAT.stamp({"versions": versions(), **self.code.names(), "env_kwargs": {}})
        return plain({**head, **nest(self._values)}, "The config")

    def value(self, key: str) -> Any:
        """A setting by its dotted key, or None if this run has no such setting."""
        return self._values.get(key)

    def build_policy(self, *, is_hollow: bool = False) -> BasePolicy:
        """A hollow one has the shapes of its tensors and no memory for them."""
        if not is_hollow:
            return self._policy(self.settings.device)
        with torch.device("meta"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return self._policy("cpu")

    def _policy(self, device: str) -> BasePolicy:
        seed_globals(derive_seed(self.settings.seed, "weights"))
        options, settings = self._options, self.settings
        arguments = dict(self._sections["policy"])
        for name in options.passed_networks(self._values):
            arguments[name] = options.policy_class.build_network(
                name, options.networks[name], self.spec, arguments.get("model"), self._sections[name]
            )
        if "sharing" in options.accepted and type(model := arguments.get("model")) is AgentNet:
            arguments["sharing"] = model.options["sharing"]
        if settings.optim is not None:
            rate: dict[str, Any] = {} if settings.lr is None else {"lr": settings.lr}
            arguments["optim"] = _optimizer(settings.optim, {**rate, **self._sections["optim_kwargs"]})
        elif self._sections["optim_kwargs"]:
            raise BadValueError("optim_kwargs needs an optimiser's name beside it, such as optim: Adam.")
        elif settings.lr is not None:
            arguments["lr"] = settings.lr
        if device != "cpu":
            arguments["device"] = _device(device)
        return options.policy_class(self.spec, **arguments)


def starting_weights(source: str) -> Weights:
    """``PATH#TEAM`` takes one of a game's teams. The name is not needed where one policy learned."""
    path, mark, team = source.rpartition("#")
    if not mark or Path(source).exists():
        path, team = source, ""
    weights = _saved_weights(path)
    teams = weights.by_team()
    if team not in teams and len({each["prefix"] for each in weights.teams.values()}) > 1:
        raise BadValueError(
            f"{path} has the teams {list(teams)}. Say which to start from, as in "
            f"init_from='{path}#{next(iter(teams))}'."
        )
    return teams.get(team) or next(iter(teams.values()))


def _design_in(weights: Weights, options: Options) -> dict[str, Any]:
    """The settings that make a new run's networks fit these weights, whatever its defaults are."""
    design = {}
    if options.networks.get("model") is AgentNet:
        design = flatten({"model": weights.agent_net or {}})
    if options.networks.get("mixer") is QMixer and "mixer" in options.passed_networks(()):
        # The file does not describe the mixer, but these layers' biases have its widths.
        biases = [weights.tensors.get(f"mixer.{layer}.bias") for layer in ("b1", "w2.0")]
        widths = [bias.numel() for bias in biases if bias is not None]
        if len(widths) == len(MIXER_WIDTHS):
            design.update(zip(MIXER_WIDTHS, widths, strict=True))
    return design


def _saved_weights(source: str) -> Weights:
    path = Path(source)
    if not path.is_file():
        return Run(source).weights("best")
    try:
        return read_weights(path)
    except BadValueError as error:
        raise BadValueError(
            f"{error} init_from takes a run folder, or its best.safetensors or latest.safetensors. "
            f"{what_is(path)}"
        ) from None


def _fields_of(cls: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    if missing := [field.name for field in fields(cls) if field.name not in values]:
        raise BadValueError(
            f"{missing[0]} is not set. Give it or, if a run's config has lost it, put it back."
        )
    return {field.name: values[field.name] for field in fields(cls)}


def _optimizer(name: str, options: dict[str, Any]) -> Callable[..., torch.optim.Optimizer]:
    known = {
        key: value
        for key, value in {**vars(torch.optim), "MuonAdam": MuonAdam}.items()
        if isinstance(value, type) and issubclass(value, torch.optim.Optimizer)
    }
    if name not in known:
        raise BadValueError(
            f"{name!r} is neither MuonAdam nor an optimiser in torch.optim.{did_you_mean(name, known)}"
        )
    takes = inspect.signature(known[name]).parameters
    for key in options.keys() - takes.keys():
        raise BadValueError(f"{name} has no setting {key!r}.{did_you_mean(key, takes)}")
    return partial(known[name], **options)


def _device(name: str) -> torch.device:
    try:
        return torch.device(name)
    except RuntimeError:
        raise BadValueError(
            f"There is no device {name!r}. Use cpu, cuda, or one GPU such as cuda:1."
        ) from None
