"""The HTML page. It has no script and fetches nothing, and every name passes through `escape`."""

import base64
import math
from collections.abc import Mapping, Sequence
from html import escape
from statistics import fmean

from tianshou_marl.report._figures import Pen
from tianshou_marl.report._groups import Group
from tianshou_marl.report._results import Result, result_of
from tianshou_marl.report._statistics import RESAMPLES

OPENING = '<!DOCTYPE html>\n<html lang="en"><head><meta name="generator" content="tianshou-marl">'
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_METHOD = (
    "IQM is the interquartile mean over seeds: the mean without the best and the worst quarter. The tables "
    "give it for each run's last evaluation, not its best. Bands and intervals are 95% percentile bootstrap "
    f"intervals from {RESAMPLES:,} resamples of the seeds; with few seeds they are too narrow, and one seed "
    "has none. An unfinished run is counted only if no seed of its group has finished, and then up to the "
    "last step that all have reached."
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
.curves img { flex: 1 1 380px; min-width: 0; width: 380px }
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


def page(
    sections: Sequence[str], tasks: Sequence[str], runs: int, metric: str, left_out: Sequence[str]
) -> str:
    links = "".join(f'<a href="#task-{i}">{escape(task)}</a> ' for i, task in enumerate(tasks))
    omissions = "".join(f"<li>{escape(reason)}</li>" for reason in left_out)
    return f"""{OPENING}
<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Training report</title><style>{_CSS}</style></head><body><main>
<h1>Training report</h1>
<p>{escape(metric)} of {_counted(runs, "run")} on {_counted(len(tasks), "task")}</p>
{f"<nav>{links}</nav>" if len(tasks) > 1 else ""}
{"".join(sections)}
{f"<section><h2>Left out</h2><ul>{omissions}</ul></section>" if left_out else ""}
<p><small>{_METHOD}</small></p>
</main></body></html>
"""


def section(
    number: int, groups: Sequence[Group], pictures: Mapping[str, bytes], pens: Mapping[str, Pen]
) -> str:
    ranked = sorted(((result_of(group), group) for group in groups), key=lambda pair: -pair[0].iqm.value)
    finals = [value for result, _ in ranked for value in result.finals.values()]
    rows = "\n".join(_row(result, pens[result.label], min(finals), max(finals)) for result, _ in ranked)
    heads = ("Algorithm", "IQM", "95% interval", "Seeds and interval", "Mean", "Seeds", "Steps", "Time")
    images = "".join(
        f'<img alt="Curves against {name}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
        for name, png in pictures.items()
    )
    runs = [
        f"<tr><td>{escape(str(trial.path))}</td><td>{escape(group.label)}</td><td>{trial.config['seed']}</td>"
        f"<td>{trial.step:,}{'' if trial.finished else ' <span class=flag>unfinished</span>'}</td>"
        f"<td>{trial.curves['env_step'].y[-1]:.4g}</td></tr>"
        for _, group in ranked
        for trial in group.trials
    ]
    return f"""<section id="task-{number}"><h2>{escape(groups[0].task)}</h2>
{_table(heads, rows)}
<div class="curves">{images}</div>
<details><summary>{_counted(len(runs), "run")}</summary>
{_table(("Folder", "Algorithm", "Seed", "Step", "Last value"), "".join(runs))}</details></section>
"""


def _table(heads: Sequence[str], rows: str) -> str:
    cells = "".join(f"<th>{head}</th>" for head in heads)
    return f'<div class="table"><table><tr>{cells}</tr>\n{rows}</table></div>'


def _row(result: Result, pen: Pen, least: float, most: float) -> str:
    # One precision for the whole table, so that its decimal points line up.
    decimals = min(8, max(0, 3 - math.floor(math.log10(max(-least, most) or 1))))
    value, low, high = result.iqm
    border = "solid" if pen.dashes == "solid" else "dashed"
    swatch = f'<span class="pen" style="border-top: 3px {border} {pen.colour}"></span>'
    flag = f' <span class="flag">{len(result.unfinished)} unfinished</span>' if result.unfinished else ""
    cells = (
        swatch + escape(result.label) + flag,
        f"<b>{value:,.{decimals}f}</b>",
        "<small>one seed</small>" if low is None else f"{low:,.{decimals}f} to {high:,.{decimals}f}",
        _strip(result, pen.colour, least, most),
        f"{fmean(result.finals.values()):,.{decimals}f}",
        len(result.finals),
        f"{result.env_step:,}",
        _duration(result.wall_time),
    )
    return "<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>"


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


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
