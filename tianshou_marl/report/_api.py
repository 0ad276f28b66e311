"""From run folders to numbers, or to a file."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from tianshou_marl._storage import replacing
from tianshou_marl.errors import BadValueError, ExistingFileError
from tianshou_marl.report import _csv, _figures, _latex, _marl_eval, _page
from tianshou_marl.report._groups import gather
from tianshou_marl.report._pairings import find_pairings
from tianshou_marl.report._results import Aggregate, Bounds, Result, Study

Folder = str | os.PathLike[str]

_WRITERS: dict[str, Callable[[Study], bytes]] = {
    ".csv": _csv.csv_table,
    ".tex": _latex.latex_table,
    ".pdf": _figures.pdf,
    ".json": _marl_eval.marl_eval_json,
}
# How a file of ours begins, so that `--out paper.tex` cannot replace the paper.
_OPENINGS = {
    ".html": re.escape(_page.OPENING),
    ".htm": re.escape(_page.OPENING),
    ".csv": _csv.HEADER + r"\r\n",
    ".tex": re.escape(_latex.OPENING),
    # Matplotlib's second line, since a paper that includes our figures has their creator in it too.
    ".pdf": rf"%PDF-[\d.]+\n%\xac\xdc \xab\xba\n.*/Creator \({_figures.CREATOR}\)",
    ".json": re.escape(_marl_eval.OPENING),
}
# Any other ending may be part of a folder's name, as in "lr-0.01" and "qmix.v2".
_OTHER_FILE = re.compile(r"\.(tsv|xlsx?|ya?ml|txt|md|docx?|png|jpe?g|svg|eps|pgf|zip)", re.IGNORECASE)


def compare(
    folders: Folder | Iterable[Folder],
    *,
    metric: str = "test_return",
    rename: Mapping[str, str] | None = None,
) -> list[Result]:
    """One `Result` for each task, algorithm and set of settings. A run that is left out gets a warning.

    Args:
        folders: runs, or folders with runs anywhere under them.
        metric: a column of the evaluation rows, such as ``"test_win"``.
        rename: new names for some tasks and labels, by their usual ones.
    """
    study = _study(folders, metric, None, rename)
    return [result for results in study.results.values() for result in results.values()]


def aggregate(
    folders: Folder | Iterable[Folder],
    *,
    metric: str = "test_return",
    bounds: Bounds | None = None,
    rename: Mapping[str, str] | None = None,
) -> list[Aggregate]:
    """One `Aggregate` for each label that has runs on every task, best first. The others get a warning.

    Args:
        folders: runs, or folders with runs anywhere under them.
        metric: a column of the evaluation rows, such as ``"test_win"``.
        bounds: for some tasks, the scores that count as 0 and as 1. By default they are the lowest and the
            highest evaluation of any run on the task.
        rename: new names for some tasks and labels, by their usual ones.
    """
    study = _study(folders, metric, bounds, rename)
    _warn([*study.gaps, *study.unfinished])
    return study.aggregates


def write_report(
    folders: Folder | Iterable[Folder],
    out: Folder = "report",
    *,
    metric: str = "test_return",
    bounds: Bounds | None = None,
    rename: Mapping[str, str] | None = None,
) -> Path:
    """Write a report, and give its path. It replaces an earlier report, and no other file.

    Args:
        folders: runs, or folders with runs anywhere under them. A page also draws the tables of pairings
            that ``eval --out`` wrote: any that is named, and each ``pairings.json`` in the folders.
        out: its ending chooses the form: a table in ``.csv`` or ``.tex``, figures in ``.pdf``, the ``.json``
            that marl-eval reads, or an ``.html`` page with its pictures beside it. A folder gets the page.
        metric: a column of the evaluation rows, such as ``"test_win"``.
        bounds: for some tasks, the scores that count as 0 and as 1, as for `aggregate`.
        rename: new names for some tasks and labels, by their usual ones.
    """
    path = _file_for(Path(out))
    _check_replaceable(path)
    if write := _WRITERS.get(path.suffix.lower()):
        study = _study(folders, metric, bounds, rename)
        files = {path.name: write(study)}
        _warn([*study.gaps, *study.unfinished])  # The page says these itself.
    else:
        tables, runs = find_pairings(_paths(folders))
        of_runs = None if tables and not runs else _study(runs, metric, bounds, rename)
        files = _page.page_files(of_runs, tables, path.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        with replacing(path.parent / name) as file:
            file.write(content)
    return path


def _study(
    folders: Folder | Iterable[Folder], metric: str, bounds: Bounds | None, rename: Mapping[str, str] | None
) -> Study:
    groups, left_out = gather(_paths(folders), metric, rename)
    for reason in left_out:
        warnings.warn(f"Left out: {reason}", stacklevel=3)
    return Study(groups, metric, bounds, left_out)


def _paths(folders: Folder | Iterable[Folder]) -> list[Path]:
    return [Path(folders)] if isinstance(folders, str | os.PathLike) else list(map(Path, folders))


def _warn(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        warnings.warn(sentence, stacklevel=3)


def _file_for(out: Path) -> Path:
    if out.suffix.lower() in _OPENINGS and not out.is_dir():
        return out
    if out.is_file() or (_OTHER_FILE.fullmatch(out.suffix) and not out.is_dir()):
        raise BadValueError(
            f"A report cannot be written as {out}: --out takes a folder, or a name that ends in .html, .csv, "
            ".tex, .pdf or .json."
        )
    return out / "report.html"


def _check_replaceable(path: Path) -> None:
    if path.exists() and not re.match(_OPENINGS[path.suffix.lower()].encode(), path.read_bytes(), re.DOTALL):
        raise ExistingFileError(f"{path} exists and is not an earlier report. Choose another --out.")
