"""tianshou-marl search"""

import shlex
from argparse import SUPPRESS
from pathlib import Path

from tianshou_marl.cli._parser import Parser, split_settings
from tianshou_marl.cli._sweep import EPILOG, add_shared_flags, stoppable, summarise, values_by_key
from tianshou_marl.run import read_config

_DESCRIPTION = "Search for good settings with Optuna, and confirm the best on fresh seeds."


def _parser() -> Parser:
    parser = Parser("search", _DESCRIPTION, epilog=EPILOG, argument_default=SUPPRESS)
    add = parser.add_argument
    add("--algorithm", required=True, help="such as qmix, or module:Class")
    add(
        "--range",
        nargs="+",
        action="append",
        default=[],
        metavar=("KEY LOW HIGH", "log"),
        help="numbers to try",
    )
    add(
        "--choice",
        nargs="+",
        action="append",
        default=[],
        metavar=("KEY", "VALUE"),
        help="values or classes to try",
    )
    add("--trials", type=int, help="sets of settings to try in all (default: 24)")
    add("--batch", type=int, help="trials that are proposed and trained together (default: 8)")
    add(
        "--prune_at",
        nargs="*",
        type=float,
        metavar="SHARE",
        help="shares of the steps at which a trial below the median is dropped (default: 0.25 0.5)",
    )
    add("--seeds", nargs="+", type=int, metavar="SEED", help="those of each trial (default: 100)")
    add(
        "--confirm_seeds",
        nargs="*",
        type=int,
        metavar="SEED",
        help="other seeds, for the best settings and the defaults (default: 0 1 2 3 4)",
    )
    add("--metric", help="what to maximise, such as test_win (default: test_return)")
    add_shared_flags(parser)
    return parser


def main(arguments: list[str]) -> int:
    parser = _parser()
    rest, settings = split_settings(arguments, parser, several="--choice")
    options = vars(parser.parse_args(rest))
    ranges = values_by_key(
        options.pop("range"),
        parser,
        "--range takes a setting, once, and then its ends: --range lr 1e-4 1e-2 log",
    )
    choices = values_by_key(
        options.pop("choice"),
        parser,
        "--choice takes a setting, once, and then its values: --choice envs 4 8",
    )

    from tianshou_marl.sweep import search

    with stoppable("search"):
        result = search(ranges=ranges, choices=choices, **options, **settings)
    out = Path(options["out"])
    command = _train_command(out / "best.yaml", options["environments"][0])
    print(f"Train with the best settings: {command}")
    return summarise(result.confirmation, str(out / "confirmation")) if result.confirmation else 0


def _train_command(file: Path, env: str) -> str:
    """A file alone imports no code, so the command names the user's own again."""
    best = read_config(file)
    words = ["tianshou-marl", "train", best["algorithm"], env, "--config", str(file)]
    words += [word for key in best if key.endswith("_class") for word in (f"--{key}", best[key])]
    words += [word for name in best.get("callbacks", ()) for word in ("--callbacks", name)]
    return shlex.join(words)
