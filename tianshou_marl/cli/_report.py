"""tianshou-marl report"""

from tianshou_marl.cli._parser import Parser


def main(arguments: list[str]) -> None:
    parser = Parser("report", "Compare runs in one HTML page and in pictures. It needs no environment.")
    parser.add_argument("folders", nargs="+", metavar="DIR", help="runs, or folders with runs under them")
    parser.add_argument(
        "--out",
        default="report",
        help="a folder for report.html, or a name that ends in .html (default: report)",
    )
    parser.add_argument("--metric", default="test_return", help="such as test_win (default: test_return)")
    args = parser.parse_args(arguments)

    from tianshou_marl.report import write_report

    print(f"Wrote {write_report(args.folders, args.out, metric=args.metric)}, with its pictures beside it.")
