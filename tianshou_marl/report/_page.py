"""The HTML page. It has no script and fetches nothing, and every name passes through `escape`."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from statistics import fmean

from tianshou_marl._storage import file_name
from tianshou_marl.errors import counted
from tianshou_marl.report._figures import Pen, across_tasks, draw, pens_for, png, styled
from tianshou_marl.report._pairings import draw_pairings
from tianshou_marl.report._results import Result, Study, decimals_for
from tianshou_marl.report._statistics import RESAMPLES, Estimate
from tianshou_marl.report._trials import Axis
from tianshou_marl.run import Pairings

OPENING = '<!DOCTYPE html>\n<html lang="en"><head><meta name="generator" content="tianshou-marl">'
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_AXES: dict[str, Axis] = {"steps": "env_step", "time": "wall_time"}
_METHOD = (
    "IQM is the interquartile mean over seeds: the mean without the best and the worst quarter. The tables "
    "give it for each run's last evaluation, not its best. Bands and intervals are 95% percentile bootstrap "
    f"intervals from {RESAMPLES:,} or more resamples of each task's seeds; with few seeds they are too "
    "narrow, and one seed has none. An unfinished run is counted only if no seed of its group has finished, "
    "and then up to the last step that all have reached."
)

_CSS = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c232b; background: #f4f6f8; margin: 0 }
main { max-width: 1120px; margin: 0 auto; padding: 28px 20px }
h1 { font-size: 26px; margin: 0 } h2 { font-size: 19px; margin: 0 0 12px }
h2, li, td:first-child, nav { overflow-wrap: anywhere }
p, th, summary, small, li { color: #5b6570 } p { margin: 4px 0 12px }
nav a { color: #0072b2; margin-right: 18px; text-decoration: none }
section { background: #fff; border: 1px solid #e1e5ea; border-radius: 10px; padding: 22px; margin: 20px 0 }
.curves { display: flex; flex-wrap: wrap; gap: 8px 24px; align-items: flex-start; margin-top: 20px }
.curves img { flex: 1 1 380px; min-width: 0; width: 380px; max-width: 540px }
.table { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th { font-size: 13px; font-weight: 500 }
th, td { padding: 7px 10px; text-align: right; border-bottom: 1px solid #edf0f3; white-space: nowrap }
th:first-child, td:first-child { text-align: left; white-space: normal; padding-left: 0; min-width: 130px }
td svg { vertical-align: middle } small { font-size: 13px }
.pen { display: inline-block; width: 18px; margin-right: 8px; vertical-align: middle }
.flag { background: #fff1d6; color: #7a4b00; border-radius: 4px; padding: 1px 6px; font-size: 12px }
details { margin-top: 10px; font-size: 14px } summary { cursor: pointer }
"""


def page_files(study: Study | None, tables: Sequence[Pairings], name: str) -> dict[str, bytes]:
    """The page of this name and the pictures that it holds, by file name."""
    stem = name.rpartition(".")[0]
    with styled():
        drawn = {
            f"{stem}-pairings-{number}.png": png(draw_pairings(table))
            for number, table in enumerate(tables, 1)
        }
        body, files = ("", {}) if study is None else _of_runs(study, stem)
    page = f"""{OPENING}
<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Training report</title><style>{_CSS}</style></head><body><main>
<h1>Training report</h1>
{body}{"".join(map(_pairings_section, tables, drawn.values()))}</main></body></html>
"""
    return {**files, **drawn, name: page.encode(errors="replace")}


def _of_runs(study: Study, stem: str) -> tuple[str, dict[str, bytes]]:
    pens, tasks, runs = pens_for(study.groups), study.tasks, sum(len(group.trials) for group in study.groups)
    sections: list[str] = []
    files: dict[str, bytes] = {}
    if len(tasks) > 1 and len(study.labels) > 1:
        pictures = {kind: png(figure) for kind, figure in across_tasks(study, pens).items()}
        files |= {f"{stem}-{kind}.png": picture for kind, picture in pictures.items()}
        sections.append(_overall_section(study, pictures, pens))
    for number, (task, groups) in enumerate(tasks.items()):
        pictures = {kind: png(draw(groups, axis, study.metric, pens)) for kind, axis in _AXES.items()}
        files |= {f"{stem}-{file_name(task)}-{kind}.png": picture for kind, picture in pictures.items()}
        sections.append(_task_section(study, number, task, pictures, pens))
    links = "".join(f'<a href="#task-{i}">{escape(task)}</a> ' for i, task in enumerate(tasks))
    body = f"""<p>{escape(study.metric)} of {counted(runs, "run")} on {counted(len(tasks), "task")}</p>
{f"<nav>{links}</nav>" if len(tasks) > 1 else ""}
{"".join(sections)}
{f"<section><h2>Left out</h2>{_list(study.left_out)}</section>" if study.left_out else ""}
<p><small>{_METHOD}</small></p>
"""
    return body, files


def _pairings_section(pairings: Pairings, picture: bytes) -> str:
    rows = [
        (escape(match.player), escape(match.opponent), *match.counts_in_words().values())
        for match in pairings.matches
    ]
    return (
        f"<section><h2>Pairings in {escape(pairings.env)}</h2>{_images({'pairings': picture}, 'Table of')}"
        f"{_table(('player', 'opponent', 'wins', 'draws', 'losses'), rows)}"
        "<p><small>Each count has Wilson's 95% interval for its share.</small></p></section>\n"
    )


def _overall_section(study: Study, pictures: Mapping[str, bytes], pens: Mapping[str, Pen]) -> str:
    scores = [
        (_swatch(pens[each.label]) + escape(each.label), *_cells(each.iqm, 3), each.seeds)
        for each in study.aggregates
    ]
    pairs = [
        (f"{escape(x)} over {escape(y)}", *_cells(each, 2)) for (x, y), each in study.improvements.items()
    ]
    bounds = [(escape(task), f"{low:.6g}", f"{high:.6g}") for task, (low, high) in study.bounds.items()]
    return f"""<section><h2>Across tasks</h2>
{_table(("Algorithm", "Normalised IQM", "95% interval", "Fewest seeds"), scores)}{_list(study.gaps)}
{_images(pictures, "Across tasks:")}
{_details("Probability of improvement", ("Pair", "Probability", "95% interval"), pairs)}
{_details("Normalisation", ("Task", "Counts as 0", "Counts as 1"), bounds)}</section>
"""


def _task_section(
    study: Study, number: int, task: str, pictures: Mapping[str, bytes], pens: Mapping[str, Pen]
) -> str:
    ranked = sorted(study.results[task].values(), key=lambda result: -result.iqm.value)
    finals = [value for result in ranked for value in result.finals.values()]
    rows = [_row(result, pens[result.label], min(finals), max(finals)) for result in ranked]
    heads = ("Algorithm", "IQM", "95% interval", "Seeds and interval", "Mean", "Seeds", "Steps", "Time")
    own = [(result.label, agent, each) for result in ranked for agent, each in result.agent_returns.items()]
    decimals = decimals_for([0, *(each.value for _, _, each in own)], 4)
    agents = [(escape(label), escape(agent), *_cells(each, decimals)) for label, agent, each in own]
    runs = [
        (
            escape(str(trial.path)),
            escape(group.label),
            trial.config["seed"],
            f"{trial.step:,}{'' if trial.finished else ' <span class=flag>unfinished</span>'}",
            f"{trial.curves['env_step'].y[-1]:.4g}",
        )
        for group in study.tasks[task]
        for trial in group.trials
    ]
    return f"""<section id="task-{number}"><h2>{escape(task)}</h2>
{_table(heads, rows)}
{_images(pictures, "Curves against")}
{_details("Each agent's own return", ("Algorithm", "Agent", "IQM", "95% interval"), agents)}
{_details(counted(len(runs), "run"), ("Folder", "Algorithm", "Seed", "Step", "Last value"), runs)}</section>
"""


def _table(heads: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """The cells are HTML already."""
    lines = ["".join(f"<th>{head}</th>" for head in heads)]
    lines += ["".join(f"<td>{cell}</td>" for cell in row) for row in rows]
    body = "\n".join(f"<tr>{line}</tr>" for line in lines)
    return f'<div class="table"><table>{body}</table></div>' if rows else ""


def _details(summary: str, heads: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return f"<details><summary>{summary}</summary>\n{_table(heads, rows)}</details>" if rows else ""


def _list(sentences: Iterable[str]) -> str:
    items = "".join(f"<li>{escape(sentence)}</li>" for sentence in sentences)
    return items and f"<ul>{items}</ul>"


def _images(pictures: Mapping[str, bytes], caption: str) -> str:
    images = "".join(
        f'<img alt="{caption} {kind}" src="data:image/png;base64,{base64.b64encode(picture).decode()}">'
        for kind, picture in pictures.items()
    )
    return f'<div class="curves">{images}</div>'


def _swatch(pen: Pen) -> str:
    border = "solid" if pen.dashes == "solid" else "dashed"
    return f'<span class="pen" style="border-top: 3px {border} {pen.colour}"></span>'


def _cells(estimate: Estimate, decimals: int) -> tuple[str, str]:
    value, low, high = estimate
    interval = "<small>one seed</small>" if low is None else f"{low:,.{decimals}f} to {high:,.{decimals}f}"
    return f"<b>{value:,.{decimals}f}</b>", interval


def _row(result: Result, pen: Pen, least: float, most: float) -> tuple[object, ...]:
    decimals = decimals_for([least, most], 4)
    flag = f' <span class="flag">{len(result.unfinished)} unfinished</span>' if result.unfinished else ""
    return (
        _swatch(pen) + escape(result.label) + flag,
        *_cells(result.iqm, decimals),
        _strip(result, pen.colour, least, most),
        f"{fmean(result.finals.values()):,.{decimals}f}",
        len(result.finals),
        f"{result.env_step:,}",
        _duration(result.wall_time),
    )


def _strip(result: Result, colour: str, least: float, most: float) -> str:
    """Each seed as a dot, over the interval and the IQM, on a scale that the table's rows share."""

    def x(value: float) -> float:
        return round(5 + 190 * ((value - least) / (most - least) if most > least else 0.5), 1)

    value, low, high = result.iqm
    shapes = ['<rect y="8.5" width="200" height="1" fill="#e1e5ea"/>']
    if low is not None and high is not None:
        shapes.append(
            f'<rect x="{x(low)}" y="3" width="{x(high) - x(low):.1f}" height="12" rx="2" opacity=".22"/>'
        )
    shapes += [f'<circle cx="{x(final)}" cy="9" r="2.5" opacity=".7"/>' for final in result.finals.values()]
    shapes.append(f'<rect x="{x(value) - 1:.1f}" width="2" height="18"/>')
    return f'<svg width="200" height="18" fill="{colour}" aria-hidden="true">{"".join(shapes)}</svg>'


def _duration(seconds: float) -> str:
    if seconds < 180:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
