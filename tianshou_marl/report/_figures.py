"""Figures: one task's learning curves, and the comparisons across tasks."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from tianshou_marl.report._groups import Group
from tianshou_marl.report._results import Study
from tianshou_marl.report._statistics import Estimate
from tianshou_marl.report._trials import Axis

CREATOR = "tianshou-marl report"

# Okabe and Ito's colours, which colour-blind readers can tell apart, without the yellow and with two more.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5d3a9b", "#8c6d31", "#333333")
_DASHES = ("solid", "dashed", "dashdot")
_MARKERS = "os^Dv<>ph"
# Curves are drawn at about the width of a paper's column, so that their text stays legible there.
_SIZE = (4.2, 2.6)
_MARKER_GAP = 0.24  # of the diagonal
_INK, _GREY = "#39424c", "#5b6570"
_TICK_LETTERS = 28
_STYLE = {
    "text.parse_math": False,  # A name with dollar signs is a name.
    "pdf.fonttype": 42,  # Many venues refuse the default, Type 3.
    "savefig.bbox": "tight",
    "savefig.pad_inches": 0.12,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.labelcolor": _INK,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.xmargin": 0.01,
    "grid.color": "#e9ecef",
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "legend.fontsize": 9,
    "legend.frameon": False,
}


class Pen(NamedTuple):
    colour: str
    dashes: str
    marker: str
    #: How far along its line the first marker is, as a share of the gap between two.
    phase: float

    @property
    def line(self) -> dict[str, Any]:
        """Staggered markers show curves that coincide, as on a solved task, and survive printing in grey."""
        return {
            "color": self.colour,
            "linestyle": self.dashes,
            "linewidth": 1.5,
            "marker": self.marker,
            "markersize": 4.5,
            "markerfacecolor": "none",
            "markevery": (self.phase * _MARKER_GAP, _MARKER_GAP),
        }


def pens_for(groups: Sequence[Group]) -> dict[str, Pen]:
    """A label looks the same in every task."""
    labels = sorted({group.label for group in groups})
    return {
        label: Pen(
            _COLOURS[i % len(_COLOURS)],
            _DASHES[i // len(_COLOURS) % len(_DASHES)],
            _MARKERS[i % len(_MARKERS)],
            i / len(labels),
        )
        for i, label in enumerate(labels)
    }


@contextmanager
def styled() -> Iterator[None]:
    """For drawing and saving figures that owe nothing to the user's matplotlibrc."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables have the name in full.
        yield


def png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=200)
    return content.getvalue()


def pdf(study: Study) -> bytes:
    """A page for each figure, cropped to it, so that a paper can include any one of them."""
    content, pens = io.BytesIO(), pens_for(study.groups)
    with styled(), PdfPages(content, metadata={"Creator": CREATOR, "CreationDate": None}) as pages:
        for figure in across_tasks(study, pens).values():
            pages.savefig(figure)
        for groups in study.tasks.values():
            pages.savefig(draw(groups, "env_step", study.metric, pens))
        for task in study.tasks:
            if study.agents_differ(task):
                pages.savefig(_agent_returns(study, task, pens))
    return content.getvalue()


def draw(groups: Sequence[Group], axis: Axis, metric: str, pens: Mapping[str, Pen]) -> Figure:
    figure = Figure(figsize=_SIZE)
    axes = figure.subplots()
    unit, x_label = 1, "environment steps"
    if axis == "env_step":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    else:
        longest = max(group.end(axis) for group in groups)
        unit, name = (
            (3600, "hours") if longest > 7200 else (60, "minutes") if longest > 180 else (1, "seconds")
        )
        x_label = f"wall time, {name}"
    handles: list[Any] = []
    for group in groups:
        pen = pens[group.label]
        x, middle, low, high = group.band(axis)
        axes.fill_between(x / unit, low, high, color=pen.colour, alpha=0.15, linewidth=0)
        style: dict[str, Any] = pen.line if len(x) > 1 else {**pen.line, "markevery": None}
        handles += axes.plot(x / unit, middle, **style)
        for trial in group.trials:
            if not trial.finished:
                own = trial.curves[axis]
                axes.plot(own.x / unit, own.y, color=pen.colour, linestyle="dotted", linewidth=1)
    labels = [group.label for group in groups]
    if not all(trial.finished for group in groups for trial in group.trials):
        handles.append(Line2D([], [], color=_GREY, linestyle="dotted", linewidth=1))
        labels.append("an unfinished run")
    axes.set(xlabel=x_label, ylabel=_fitted(metric.replace("_", " "), 28), title=_fitted(groups[0].task, 42))
    _legend(axes, handles, labels)
    return figure


def across_tasks(study: Study, pens: Mapping[str, Pen]) -> dict[str, Figure]:
    figures = {}
    if study.aggregates:
        rows = [(each.label, each.iqm, pens[each.label]) for each in study.aggregates]
        figures["iqm"] = _intervals(rows, f"interquartile mean of the {_score(study)}").get_figure()
        figures["profiles"] = _profiles(study, pens)
    if study.improvements:
        rows = [(x, probability, pens[x]) for (x, _), probability in study.improvements.items()]
        axes = _intervals(rows, "probability that a run of the left beats one of the right")
        axes.axvline(0.5, color=_GREY, linewidth=0.8, linestyle="dashed")
        axes.set_xlim(-0.02, 1.02)
        right = axes.secondary_yaxis("right")
        right.set_yticks(range(len(rows)), [_fitted(y, _TICK_LETTERS) for _, y in study.improvements])
        right.tick_params(length=0, labelcolor=_INK)
        right.spines["right"].set_visible(False)
        figures["improvement"] = axes.get_figure()
    return cast(dict[str, Figure], figures)


def _score(study: Study) -> str:
    return _fitted(f"normalised {study.metric.replace('_', ' ')}", 40)


def _intervals(rows: Sequence[tuple[str, Estimate, Pen]], x_label: str) -> Axes:
    """From the top down, each estimate as a stroke on its interval."""
    names = [_fitted(name, _TICK_LETTERS) for name, _, _ in rows]
    pitch = 0.16 * (2 + max(name.count("\n") for name in names))
    axes = Figure(figsize=(4, pitch * (len(rows) + 0.4))).add_axes((0, 0, 1, 1))
    axes.use_sticky_edges = False
    for place, (_, (value, low, high), pen) in enumerate(rows):
        if low is not None and high is not None:
            axes.barh(place, high - low, 0.2 / pitch, low, color=pen.colour, alpha=0.35, linewidth=0)
        axes.plot(value, place, marker="|", markersize=14, markeredgewidth=2, color=pen.colour)
    axes.set_yticks(range(len(rows)), names)
    axes.set(xlabel=x_label, ylim=(len(rows) - 0.3, -0.7), xmargin=0.05)
    axes.tick_params(axis="y", length=0, labelcolor=_INK)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)
    return axes


def _profiles(study: Study, pens: Mapping[str, Pen]) -> Figure:
    figure = Figure(figsize=_SIZE)
    axes = figure.subplots()
    scores = {each.label: np.concatenate(list(each.scores.values())) for each in study.aggregates}
    every = np.concatenate([[0, 1], *scores.values()])
    margin = 0.02 * np.ptp(every)
    handles: list[Any] = []
    for each in study.aggregates:
        pen = pens[each.label]
        # The profile changes only at a run's score, so these thresholds give it exactly.
        x, middle, low, high = each.profile(
            np.unique([every.min() - margin, *scores[each.label], every.max() + margin])
        )
        axes.fill_between(x, low, high, step="post", color=pen.colour, alpha=0.15, linewidth=0)
        handles += axes.step(x, middle, where="post", **pen.line)
    axes.set(xlabel=f"{_score(study)}, τ", ylabel="share of runs above τ", xmargin=0)
    _legend(axes, handles, list(scores))
    return figure


def _agent_returns(study: Study, task: str, pens: Mapping[str, Pen]) -> Figure:
    rows = [
        (f"{label}: {agent}", each, pens[label])
        for label, result in study.results[task].items()
        for agent, each in result.agent_returns.items()
    ]
    axes = _intervals(rows, "the agent's own return")
    axes.set_title(_fitted(task, 45))
    return cast(Figure, axes.get_figure())


def _legend(axes: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    labels = [_fitted(name, 48) for name in names]
    columns = max(1, 56 // (max(map(len, labels)) + 7))
    # Matplotlib drops labels that begin with an underscore, so they are set afterwards.
    legend = axes.legend(
        handles, ["."] * len(handles), loc="upper left", bbox_to_anchor=(0, -0.22), ncols=columns
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def _fitted(text: str, width: int) -> str:
    printable = "".join(letter if letter.isprintable() else "\N{REPLACEMENT CHARACTER}" for letter in text)
    return textwrap.fill(printable, width, max_lines=3, placeholder=" …")
