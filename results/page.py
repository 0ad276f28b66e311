"""docs/results.md and its pictures, from the recorded runs."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from scipy import stats

from results import games, heuristics
from results.measure import recorded
from results.plan import (
    BASELINE_SMAX,
    COMPARISONS,
    CONTINUOUS,
    FIRST_COMMAND,
    GAMES,
    LIMITED,
    LONG_RUNS,
    RACES,
    ROBOTS,
    ROWS,
    TIMED,
    TIMED_BATTLE,
    TRANSFER,
    Row,
)

DOCS = Path(__file__).parents[1] / "docs"
PAGE = DOCS / "results.md"
_TEMPLATE = Path(__file__).with_name("page.md")


def score(run: dict) -> float:
    return float(np.mean(run["values"][-3:]))


def _number(value: float, row: Row) -> str:
    return f"{value:.2f}" if "Foraging" in row.env or row.metric == "test_win" else f"{value:.1f}"


def _steps(count: float) -> str:
    return f"{count / 1e6:.3g}M" if count >= 1e6 else f"{count / 1e3:.0f}k"


def _cells(row: Row) -> list[str]:
    runs = recorded(row)
    command = f"`{' '.join(row.arguments[1:])}`" + " ‡" * (row.env_kwargs == BASELINE_SMAX)
    scores = [score(run) for run in runs.values()]
    interval = ""
    if len(scores) > 1:
        margin = stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores)
        interval = " to ".join(_number(np.mean(scores) + side * margin, row) for side in (-1, 1))
    each = ", ".join(_number(score(runs[seed]), row) if seed in runs else "–" for seed in range(row.seeds))
    seconds = np.median([run["seconds"][-1] for run in runs.values()])
    return [command, f"**{_number(np.mean(scores), row)}**", interval, each, f"{seconds:.0f}"]


def _table(heads: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (heads, ["---"] * len(heads), *lines))


def _scores(rows: Iterable[Row]) -> str:
    rows = [row for row in rows if recorded(row)]
    heads = ["`tianshou-marl train`", "mean", "95% interval", "seeds 0, 1, ...", "seconds"]
    if any(row.published for row in rows):
        return _table([*heads, "published"], ([*_cells(row), row.published] for row in rows))
    return _table(heads, map(_cells, rows))


def _timing(row: Row) -> str:
    race, lines, costs = RACES[row], [], []
    for seed, run in recorded(row).items():
        speed = run["bare_steps_per_second"]
        first = next((i for i, value in enumerate(run["values"]) if value >= race.goal), None)
        if first is None:
            lines.append([str(seed), "never", "", f"{speed:,}", ""])
        else:
            costs.append(run["seconds"][first] * speed)
            reached = [_steps(run["steps"][first]), f"{run['seconds'][first]:.0f}"]
            lines.append([str(seed), *reached, f"{speed:,}", _steps(costs[-1])])
    table = _table(["seed", "steps", "seconds", "bare steps/s", "time, in bare steps"], lines)
    if not costs:
        return table
    mean, least, most = (race.bare_steps / cost for cost in (np.mean(costs), max(costs), min(costs)))
    return (
        f"{table}\n\nThe mean over the {len(costs)} seeds that reach {race.goal:g} is "
        f"{_steps(np.mean(costs))} bare steps. That is **{mean:.1f}× sooner** than {race.rival}'s "
        f"{_steps(race.bare_steps)}, and the seeds range from {least:.1f}× to {most:.1f}×."
    )


def _game(game: str, cell: Callable, keys: Sequence[str]) -> str:
    """A line for each recorded run of one game, with a column for each of its figures."""
    lines = (
        [algorithm, _steps(steps), str(seed), *(cell(json.loads(file.read_text())[key]) for key in keys)]
        for name, (_, algorithm, steps) in games.ROWS.items()
        for seed in games.SEEDS
        if name.startswith(game) and (file := games.file_of(name, seed)).is_file()
    )
    return _table(["algorithm", "steps", "seed", *keys], lines)


def _games() -> dict[str, str]:
    def lost(seats: list[list[int]]) -> str:
        return "; ".join(f"{count} of {played}" for count, played in seats)

    with_interval = "{0[0]:.1f} ({0[1]:.1f} to {0[2]:.1f})".format
    sides = [f"{team}, trained against {other}" for team in games.TAG_TEAMS for other in games.TAG_OPPONENTS]
    return {
        "tic_tac_toe": _game(
            "tic-tac-toe", lost, ["best, against perfect play", "best, against every reply"]
        ),
        "connect_four": _game(
            "connect-four", "{:.1%}".format, ["against random play", "against two moves ahead"]
        ),
        "rock_paper_scissors": _game("rock-paper-scissors", str, ["average", "distance"]),
        "simple_tag": _game("simple-tag", with_interval, sides),
        "jaxmarl_tag": _game("jaxmarl-tag", with_interval, sides),
    }


def _measured_comparisons() -> list[list[Row]]:
    return [rows for rows in COMPARISONS if any(map(recorded, rows))]


def text() -> str:
    comparisons = (f"### {rows[0].task}\n\n{_scores(rows)}" for rows in _measured_comparisons())
    unmeasured = ", ".join(f"`{row.name}`" for row in ROWS if not recorded(row))
    return _TEMPLATE.read_text("utf-8").format(
        processors=" and ".join(sorted({run["processor"] for row in ROWS for run in recorded(row).values()})),
        first_command=_scores([FIRST_COMMAND]),
        baseline_smax=BASELINE_SMAX,
        limited=LIMITED,
        continuous=CONTINUOUS,
        games=_scores(GAMES),
        long_runs=_scores(LONG_RUNS),
        transfer=_scores([TRANSFER]),
        transferred=", ".join(f"{run['also_played']:.2f}" for run in recorded(TRANSFER).values()),
        robots=_scores(ROBOTS),
        scripted=" and ".join(
            f"{mean:.1f} ± {error:.1f} on {scenario}"
            for scenario, (mean, error) in json.loads(heuristics.FILE.read_text()).items()
        ),
        unmeasured=f" These rows have no runs yet: {unmeasured}." if unmeasured else "",
        timing=_timing(TIMED),
        battle_timing=_timing(TIMED_BATTLE),
        comparisons="\n\n".join(comparisons),
        **_games(),
    )


def _panels(count: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list]:
    figure = Figure(figsize=size, layout="constrained")
    panels = [figure.add_subplot(-(-count // columns), columns, place + 1) for place in range(count)]
    for axes in panels:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=5)
    figure.supxlabel("environment steps", fontsize="medium")
    return figure, panels


def _draw_seeds(axes, row: Row) -> None:
    # Step 0 is left out: an untrained team can score so low that it flattens the rest.
    for run in recorded(row).values():
        axes.plot(run["steps"][1:], run["values"][1:], color="C0", alpha=0.7, linewidth=1.2)
    axes.set_title(f"{row.algorithm} on {row.task}", fontsize="medium")


def write() -> None:
    PAGE.write_text(text(), "utf-8")
    long_runs = [row for row in LONG_RUNS if recorded(row)]
    figure, panels = _panels(len(long_runs), 3, (10, 2.5 * -(-len(long_runs) // 3)))
    for axes, row in zip(panels, long_runs, strict=True):
        _draw_seeds(axes, row)
    figure.savefig(DOCS / "img" / "long-runs.png", dpi=90)

    comparisons = [rows for rows in _measured_comparisons() if not rows[0].env_kwargs]
    figure, panels = _panels(len(comparisons), 3, (11, 3.6))
    colours = {row.algorithm: f"C{place}" for place, row in enumerate(comparisons[0])}
    for axes, rows in zip(panels, comparisons, strict=True):
        for row in rows:
            if runs := list(recorded(row).values()):
                mean = np.mean([run["values"] for run in runs], axis=0)
                axes.plot(runs[0]["steps"][2:], mean[2:], color=colours[row.algorithm], label=row.algorithm)
        axes.set_title(rows[0].task, fontsize="medium")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(DOCS / "img" / "algorithms.png", dpi=90)

    figure, (axes,) = _panels(1, 1, (4.2, 3))
    _draw_seeds(axes, FIRST_COMMAND)
    axes.set_ylabel("return, of at most 40")
    figure.savefig(DOCS / "img" / "curve.png", dpi=100)
