"""Tables, figures and data for a paper."""

import csv
import json
import re
import shutil
import subprocess

import imageio.v3 as iio
import pytest

from test.report.runs import write_run, write_scores
from tianshou_marl.cli._main import main
from tianshou_marl.report import _figures, write_report
from tianshou_marl.report._groups import gather
from tianshou_marl.report._latex import escape
from tianshou_marl.report._results import Study

SCORES = {"a": {"x": [2, 4], "y": [8, 8]}, "b": {"x": [10, 5], "y": [5]}}
NAMES = ["=1+1", "-2;@SUM(A1)", r"[*] $\frac$ 5% #1 a_b&{c}^~<|>--?`" + '"', "λ é 強\n\nz", "x" * 40]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return write_scores(tmp_path_factory.mktemp("runs"), SCORES)


@pytest.fixture(scope="module")
def odd_runs(tmp_path_factory):
    return write_scores(tmp_path_factory.mktemp("odd"), {NAMES[2]: {name: [1, 2] for name in NAMES}})


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_the_csv_has_a_row_for_each_task_and_label_and_for_the_aggregate(runs, tmp_path):
    out = tmp_path / "table.csv"
    assert main(f"report {runs} --out {out} --bounds b -10 10 --rename x Ours".split()) == 0
    assert rows_of(out) == [
        ["task", "label", "seeds", "iqm", "low", "high"],
        ["a", "Ours", "2", "3", "2", "4"],
        ["a", "y", "2", "8", "8", "8"],
        ["b", "Ours", "2", "7.5", "5", "10"],
        ["b", "y", "1", "5", "", ""],
        ["all", "y", "1", "0.875", "", ""],
        ["all", "Ours", "2", "0.625", "0.5", "0.75"],
    ]


def test_a_spreadsheet_finds_no_formula(odd_runs, tmp_path):
    labels = {row[1] for row in rows_of(write_report(odd_runs, tmp_path / "table.csv"))[1:]}
    assert labels == {"'=1+1", "'-2;'@SUM(A1)", *NAMES[2:]}


def test_the_latex_table_marks_the_best_and_what_is_missing(tmp_path):
    write_scores(tmp_path, {**SCORES, "c": {"x": [-0.0001, -0.0001]}}, first=-1)
    with pytest.warns(UserWarning, match="y has no run on c"):
        lines = write_report(tmp_path, tmp_path / "table.tex").read_text().splitlines()
    assert lines[lines.index(r"\midrule") - 1 :][:4] == [
        r"Task & x & y \\",
        r"\midrule",
        r"a & $3.00$ & $\mathbf{8.00}$ \\[-3pt]",
        r" & {\scriptsize[$2.00$, $4.00$]} & {\scriptsize[$8.00$, $8.00$]} \\[3pt]",
    ]
    assert {r"c & $-0.000100$ & -- \\[-3pt]", r"Seeds & 2 & 1--2 \\"} <= set(lines)


def test_latex_reads_names_as_text():
    assert escape("5% a_b&[c] λé強") == r"5\% a\_b\&{[}c{]} $\lambda$\'{e}{[U+5F37]}"
    assert escape(r"\input{$x^2#}") == r"$\backslash$input$\{$\$x\textasciicircum{}2\#$\}$"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
@pytest.mark.slow
def test_latex_compiles(odd_runs, tmp_path):
    write_report(odd_runs, tmp_path / "table.tex")
    (tmp_path / "paper.tex").write_text(r"\documentclass{article}\begin{document}\input{table}\end{document}")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.filterwarnings("error")
def test_the_pdf_has_a_vector_page_for_each_figure_and_reads_no_mathtext(tmp_path):
    write_run(tmp_path / "a", {0: 0, 9: 1}, env=NAMES[2], algorithm=NAMES[2], shares={NAMES[2]: 1, "b": 0})
    write_run(tmp_path / "b", {0: 0, 9: 1}, env=NAMES[2], algorithm=NAMES[3])
    content = write_report(tmp_path, tmp_path / "figures.pdf").read_bytes()
    assert len(re.findall(rb"/Type /Page\b", content)) == 5
    assert b"/Subtype /Image" not in content and b"/Type3" not in content


def test_the_figures_draw_the_statistics(runs):
    groups, _ = gather([runs], "test_return")
    figures = _figures.across_tasks(Study(groups, "test_return"), _figures.pens_for(groups))
    iqm, profiles, improvement = (figure.axes[0] for figure in figures.values())
    # Normalised, x has 0.25, 0.5 and 1, 0.5. y has 1, 1 and 0.5.
    assert [label.get_text() for label in iqm.get_yticklabels()] == ["y", "x"]
    assert [line.get_xydata().tolist() for line in iqm.lines] == [[[0.75, 0]], [[0.5, 1]]]
    assert profiles.lines[1].get_xydata()[1:-1].tolist() == [[0.25, 0.75], [0.5, 0.25], [1, 0]]
    assert improvement.lines[0].get_xydata().tolist() == [[(1 + 0.25) / 2, 0]]


def test_the_json_is_rectangular_as_marl_eval_needs(tmp_path):
    write_run(tmp_path / "a", {0: 0, 30: 6, 100: 20}, algorithm="X,y", seed=3)
    write_run(tmp_path / "b", {0: 1, 50: 2}, algorithm="x,y", seed=4)
    write_run(tmp_path / "c", {0: 9, 50: 9}, algorithm="x,y", seed=5)
    with pytest.warns(UserWarning, match="all but the first 1"):
        data = json.loads(write_report(tmp_path, tmp_path / "data.json").read_text())

    def run(*values):
        steps = {f"step_{i + 1}": {"step_count": 50 * i, "return": [each]} for i, each in enumerate(values)}
        return {"run_1": {**steps, "absolute_metrics": {"return": [values[-1]]}}}

    assert data == {"tianshou_marl": {"memory": {"X;y": run(0, 10, 20), "x;y'": run(1, 2, 2)}}}
    write_run(tmp_path / "d", {0: 0, 50: 1}, env="other")
    with pytest.raises(ValueError, match="every algorithm on every task"):
        write_report(tmp_path, tmp_path / "data.json")


@pytest.mark.parametrize("suffix", [".csv", ".tex", ".pdf", ".json"])
def test_a_file_replaces_an_earlier_report_and_no_other(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(_figures, "across_tasks", lambda *_: {})  # One page is enough, and quicker.
    run, out = write_run(tmp_path / "run", {0: 0, 9: 1}), tmp_path / f"paper{suffix}"
    first = write_report(run, out).read_bytes()
    assert write_report(run, out).read_bytes() == first
    out.write_bytes(mine := first[:4] + b" and the rest is mine")
    with pytest.raises(FileExistsError, match="not an earlier report"):
        write_report(run, out)
    assert out.read_bytes() == mine


def test_a_table_warns_of_unfinished_runs(tmp_path):
    write_run(tmp_path / "run", {0: 0, 10: 1}, steps=100)
    with pytest.warns(UserWarning, match="vdn has unfinished runs on memory"):
        write_report(tmp_path, tmp_path / "table.csv")


def test_one_command_writes_several_files_and_takes_any_negative_number(runs, tmp_path):
    outs = f"--out {tmp_path}/table.csv --out {tmp_path}/table.tex"
    assert main(f"report {runs} {outs} --bounds b -1e1 10".split()) == 0
    assert rows_of(tmp_path / "table.csv")[-1][:4] == ["all", "x", "2", "0.625"]
    assert "0.625" in (tmp_path / "table.tex").read_text()


def test_a_paper_that_includes_the_figures_is_not_taken_for_them(runs, tmp_path):
    # pdfLaTeX copies an included file's metadata, as plain text in the PDF 1.4 that many venues ask for.
    paper = tmp_path / "paper.pdf"
    paper.write_bytes(b"%PDF-1.4\n%\xd0\xd4\xc5\xd8\n<<\n/Creator (tianshou-marl report)\n>>")
    with pytest.raises(FileExistsError, match="not an earlier report"):
        write_report(runs, paper)


def test_curves_that_coincide_all_show(tmp_path):
    for name in "xyz":
        write_run(tmp_path / name, dict.fromkeys(range(21), 8), algorithm=name)
    groups, _ = gather([tmp_path], "test_return")
    pens = _figures.pens_for(groups)
    figure = _figures.draw(groups, "env_step", "test_return", pens)
    figure.axes[0].get_legend().remove()
    pixels = iio.imread(_figures.png(figure))[..., :3]
    for pen in pens.values():
        assert (pixels == list(bytes.fromhex(pen.colour[1:]))).all(-1).sum() > 30
