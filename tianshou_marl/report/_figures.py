"""One task's learning curves as a picture."""

import io
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from tianshou_marl.report._groups import Axis, Group

# Okabe and Ito's colours, which colour-blind readers can tell apart, without the yellow and with two more.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5d3a9b", "#8c6d31", "#333333")
_DASHES = ("solid", "dashed", "dashdot")
_STYLE = {
    "text.parse_math": False,  # A name with dollar signs is a name.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.labelcolor": "#39424c",
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.xmargin": 0.01,
    "grid.color": "#e9ecef",
    "xtick.color": "#5b6570",
    "ytick.color": "#5b6570",
    "legend.fontsize": 9,
    "legend.frameon": False,
}


class Pen(NamedTuple):
    colour: str
    dashes: str


def pens_for(groups: Sequence[Group]) -> dict[str, Pen]:
    """A label looks the same in every task."""
    labels = sorted({group.label for group in groups})
    return {
        label: Pen(_COLOURS[i % len(_COLOURS)], _DASHES[i // len(_COLOURS) % len(_DASHES)])
        for i, label in enumerate(labels)
    }


def picture(groups: Sequence[Group], axis: Axis, metric: str, pens: Mapping[str, Pen]) -> bytes:
    """A PNG, which owes nothing to the user's matplotlibrc."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The page's table has the name in full.
        png = io.BytesIO()
        draw(groups, axis, metric, pens).savefig(
            png, format="png", dpi=160, bbox_inches="tight", pad_inches=0.12
        )
    return png.getvalue()


def draw(groups: Sequence[Group], axis: Axis, metric: str, pens: Mapping[str, Pen]) -> Figure:
    figure = Figure(figsize=(6, 3.7))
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
        colour, dashes = pens[group.label]
        x, middle, low, high = group.band(axis)
        axes.fill_between(x / unit, low, high, color=colour, alpha=0.15, linewidth=0)
        marker = "o" if len(x) == 1 else ""
        handles += axes.plot(x / unit, middle, color=colour, linestyle=dashes, linewidth=1.8, marker=marker)
        for trial in group.trials:
            if not trial.finished:
                own = trial.curves[axis]
                axes.plot(own.x / unit, own.y, color=colour, linestyle="dotted", linewidth=1)
    labels = [_fitted(group.label, 64) for group in groups]
    if not all(trial.finished for group in groups for trial in group.trials):
        handles.append(Line2D([], [], color="#5b6570", linestyle="dotted", linewidth=1))
        labels.append("an unfinished run")
    axes.set(xlabel=x_label, ylabel=_fitted(metric.replace("_", " "), 40), title=_fitted(groups[0].task, 60))
    columns = max(1, 76 // (max(map(len, labels)) + 7))
    # Matplotlib drops labels that begin with an underscore, so they are set afterwards.
    legend = axes.legend(
        handles, ["."] * len(handles), loc="upper left", bbox_to_anchor=(0, -0.17), ncols=columns
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    return figure


def _fitted(text: str, width: int) -> str:
    printable = "".join(letter if letter.isprintable() else "\N{REPLACEMENT CHARACTER}" for letter in text)
    return textwrap.fill(printable, width, max_lines=3, placeholder=" …")
