"""tianshou-marl sweep"""

import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tianshou_marl.cli._parser import Parser, split_settings
from tianshou_marl.run import flag_value, flatten

if TYPE_CHECKING:
    from tianshou_marl.sweep import SweptRun

EPILOG = (
    "Any other --KEY VALUE is a setting for every run, --config included: see `tianshou-marl train "
    "ALGORITHM --help`. The same command again finishes what is unfinished."
)


def add_shared_flags(parser: Parser) -> None:
    """Those that a search has too."""
    add = parser.add_argument
    add("--environments", nargs="+", required=True, metavar="ENV", help="such as memory, or module:function")
    parser.add_callbacks("a callback for every run; repeat it for more")
    add("--out", required=True, metavar="DIR", help="the folder for all the runs")
    add("--jobs", type=int, help="runs at once (default: as many as the cores allow)")
    add("--ray", nargs="?", const=True, default=False, metavar="ADDRESS", help="run on a Ray cluster")
    add("--retries", type=int, default=2, help="times to continue a run whose process died (default: 2)")


def _parser() -> Parser:
    epilog = f"{EPILOG} It exits with 1 if a run failed."
    parser = Parser("sweep", "Train every combination, several runs at once.", epilog=epilog)
    add = parser.add_argument
    add("--algorithms", nargs="+", default=[], metavar="ALGORITHM", help="such as vdn qmix, or module:Class")
    add("--seeds", nargs="+", type=int, default=[0, 1, 2], metavar="SEED", help="default: 0 1 2")
    add(
        "--vary",
        nargs="+",
        action="append",
        default=[],
        metavar=("KEY", "VALUE"),
        help="values or classes to try",
    )
    add(
        "--variant",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "KEY=VALUE"),
        help="named settings for each algorithm or, with algorithm=NAME among them, for that one alone",
    )
    add_shared_flags(parser)
    return parser


def main(arguments: list[str]) -> int:
    parser = _parser()
    rest, settings = split_settings(arguments, parser, several="--vary")
    args = parser.parse_args(rest)
    vary = values_by_key(
        args.vary, parser, "--vary takes a setting, once, and then its values: --vary lr 1e-3 3e-4"
    )
    variants: dict[str, dict[str, Any]] = {}
    for name, *pairs in args.variant:
        keys = {pair.partition("=")[0] for pair in pairs if "=" in pair}
        if name in variants or "=" in name or len(keys) < len(pairs):
            parser.error(
                "--variant takes a new name, and then each setting once: --variant slow lr=1e-4 envs=8"
            )
        variants[name] = flatten(
            {key: flag_value(key, text) for key, _, text in (pair.partition("=") for pair in pairs)}
        )
    if not (args.algorithms or variants):
        parser.error("Name at least one algorithm, as in --algorithms vdn qmix.")
    if args.callbacks:
        settings["callbacks"] = args.callbacks

    from tianshou_marl.sweep import sweep

    options = {name: getattr(args, name) for name in ("out", "seeds", "jobs", "ray", "retries")}
    with stoppable("sweep"):
        runs = sweep(args.algorithms, args.environments, vary=vary, variants=variants, **options, **settings)
    return summarise(runs, args.out)


def values_by_key(given: Sequence[Sequence[str]], parser: Parser, usage: str) -> dict[str, list[Any]]:
    """From the words after each use of a flag, of which the first names a setting."""
    values: dict[str, list[Any]] = {}
    for key, *texts in given:
        if not texts or key in values or (f"--{key}" in parser.flags and key != "callbacks"):
            parser.error(usage)
        for text in texts:
            for name, value in flatten({key: flag_value(key, text)}).items():
                values.setdefault(name, []).append(value)
    return values


@contextmanager
def stoppable(noun: str) -> Iterator[None]:
    # As an exception, so that the workers are waited for while they save.
    usual = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        print(f"Stopped. The same command continues the {noun}.", file=sys.stderr)
        raise
    finally:
        signal.signal(signal.SIGTERM, usual)


def summarise(runs: Sequence["SweptRun"], out: str) -> int:
    """Say which runs failed, and give the exit status."""
    failed = [run for run in runs if run.error]
    print(f"{len(runs) - len(failed)} of {len(runs)} runs are finished.")
    for run in failed:
        details = Path(f"{run.folder}.error.txt")
        where = f"\n  traceback: {details}" if details.is_file() else ""
        print(f"failed: {run.folder}\n  {run.error}{where}", file=sys.stderr)
    if len(failed) < len(runs):
        print(f"Compare them with: tianshou-marl report {shlex.quote(out)}")
    return int(bool(failed))
