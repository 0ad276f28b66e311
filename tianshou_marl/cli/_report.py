"""tianshou-marl report"""

from tianshou_marl.cli._parser import Parser


def main(arguments: list[str]) -> None:
    parser = Parser("report", "Compare runs in a page, a table or figures. It needs no environment.")
    add = parser.add_argument
    add("folders", nargs="+", metavar="DIR", help="runs, or folders with runs under them")
    add(
        "--out",
        action="append",
        help="a table in .csv or .tex, figures in .pdf, .json for marl-eval, a page in .html, or a folder "
        "for that page; repeat it for several (default: report)",
    )
    add("--metric", default="test_return", help="such as test_win (default: test_return)")
    add(
        "--bounds",
        nargs=3,
        metavar=("TASK", "ZERO", "ONE"),
        help="a task's scores that count as 0 and 1",
        action="append",
        default=[],
    )
    add(
        "--rename",
        nargs=2,
        metavar=("OLD", "NEW"),
        help="another name for a task or a label",
        action="append",
        default=[],
    )
    args = parser.parse_args(arguments)

    from tianshou_marl.report import write_report

    bounds = {task: (zero, one) for task, zero, one in args.bounds}
    for out in args.out or ["report"]:
        path = write_report(args.folders, out, metric=args.metric, bounds=bounds, rename=dict(args.rename))
        is_page = path.suffix.lower().startswith(".htm")
        print(f"Wrote {path}{', with its pictures beside it' if is_page else ''}.")
