"""What the commands' parsers share."""

import argparse
import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from tianshou_marl.errors import did_you_mean
from tianshou_marl.run import flag_value, flatten, nest


class Parser(argparse.ArgumentParser):
    """A command's own arguments. A mistyped flag gets the nearest match."""

    def __init__(self, command: str, description: str, **kwargs: Any) -> None:
        super().__init__(f"tianshou-marl {command}", description=description, allow_abbrev=False, **kwargs)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # Before Python 3.14, -1e-3 passes for a flag.

    @property
    def flags(self) -> list[str]:
        return [flag for action in self._actions for flag in action.option_strings]

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        for flag in (word.partition("=")[0] for word in args or () if word.startswith("--") and word != "--"):
            if flag not in self.flags:
                self.error(f"There is no flag {flag}.{did_you_mean(flag, self.flags)}")
        return super().parse_args(args, namespace)

    def parse_with_env_kwargs(self, arguments: Sequence[str]) -> Any:
        """Also take ``--env_kwargs.NAME VALUE``, as ``train`` does."""
        rest, settings = split_settings(arguments, self, only="--env_kwargs")
        self.epilog = "--env_kwargs.NAME VALUE replaces one of the arguments of the run's environment."
        options = self.parse_args(rest)
        options.env_kwargs = nest(settings).get("env_kwargs")
        return options

    def add_callbacks(self, help: str) -> None:
        self.add_argument("--callbacks", action="append", metavar="MODULE:CLASS", help=help)

    def add_own_code(self) -> None:
        """The flags that name the user's own code again, since a folder alone never imports any."""
        group = self.add_argument_group(
            "if the run uses code of your own, name it again",
            "For a team's, as in train: --teams.NAME.frozen MODULE:FUNCTION",
        )
        group.add_argument("--env", metavar="MODULE:FUNCTION")
        for flag in ("--algorithm", "--model_class", "--mixer_class"):
            group.add_argument(flag, metavar="MODULE:CLASS")


def split_teams(arguments: Sequence[str], parser: Parser) -> tuple[list[str], Any]:
    """The other arguments, and what any ``--teams.NAME AGENTS`` and ``--teams.NAME.KEY VALUE`` say."""
    rest, settings = split_settings(arguments, parser, only="--teams")
    if not settings:
        return rest, None
    from tianshou_marl.config import read_teams

    return rest, read_teams(settings)


def split_settings(
    arguments: Sequence[str], parser: Parser, only: str = "--", several: str | None = None
) -> tuple[list[str], dict[str, Any]]:
    """The arguments that ``parser`` knows, and every other ``--key value`` by its dotted key.

    Which settings exist depends on the algorithm, so `train` checks them and converts the text by their
    types. An environment's and an optimiser's arguments have no known types, and are read as YAML.
    ``several`` is the flag for trying several values, in a command that has no positional arguments.
    """
    # --self_play alone means true.
    pairs = zip_longest(arguments, arguments[1:], fillvalue="--")
    words = (
        f"{word}=true" if word == "--self_play" and after.startswith("--") else word for word, after in pairs
    )
    rest, settings, last = [], {}, None
    for word in words:
        if several and last and not word.startswith(("--", "-h")):  # It would join the list before.
            key, value = last
            parser.error(f"--{key} takes one value. To try several, write {several} {key} {value} {word}")
        last = None
        flag, equals, text = word.partition("=")
        if not flag.startswith(only) or flag in parser.flags:
            rest.append(word)
            continue
        if not equals and (text := next(words, "--")).startswith("--"):
            hint = did_you_mean(flag, parser.flags)
            parser.error(f"{flag} needs a value, such as a number, a name, true or false.{hint}")
        settings.update(flatten({flag[2:]: flag_value(flag[2:], text)}))
        last = flag[2:], text
    return rest, settings
