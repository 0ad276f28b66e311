"""Make docs/results.md from the files in results/runs. With --run, first train whatever they lack."""

import argparse
from concurrent.futures import ThreadPoolExecutor

from results import page
from results.measure import file_of, measure
from results.plan import RACES, ROWS

parser = argparse.ArgumentParser(prog="python -m results", description=__doc__)
parser.add_argument("--run", nargs="*", metavar="TEXT", help="only files whose path has one of these in it")
parser.add_argument("--jobs", type=int, default=1, help="runs at once; the timed ones always run alone")
parser.add_argument("--device", default="cpu", help="where the policies run, such as cuda")
arguments = parser.parse_args()

if arguments.run is not None:
    wanted = [(row, seed) for seed in range(5) for row in ROWS if seed < row.seeds]
    missing = [
        job
        for job in wanted
        if not file_of(*job).exists()
        and any(text in file_of(*job).as_posix() for text in arguments.run or [""])
    ]
    for is_timed, jobs in ((True, 1), (False, arguments.jobs)):
        with ThreadPoolExecutor(jobs) as pool:
            due = [job for job in missing if (job[0] in RACES) == is_timed]
            list(pool.map(lambda job: measure(*job, arguments.device), due))
page.write()
