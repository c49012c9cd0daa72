"""Runs rowq under injected faults on throwaway databases, and checks that its promises held.

The seed fixes the sends and the order of the faults, but not how processes interleave. Needs Linux.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos import figures
from tests.chaos.run import run
from tests.chaos.stage import Plan
from tests.support.process import MissingServer
from tests.support.servers import SERVERS

DATABASES = ("sqlite", *SERVERS)


def _databases(text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    if unknown := [name for name in names if name not in DATABASES]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(DATABASES)}")
    return names


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="default: %(default)s")
    add(
        "--seconds",
        type=int,
        default=60,
        help="of faults on each database, or until each kind has struck (default: %(default)s)",
    )
    add("--databases", type=_databases, default=DATABASES, help="with commas (default: all four)")
    add("--batch", type=int, default=5, help="the most messages in a send (default: %(default)s)")
    add("--only", default="", help="inject only the faults whose names contain this pattern")
    add("--no-spark", action="store_true", help="leave out the Spark stream and the mirror")
    add("--without-fencing", action="store_true", help="sabotage the workers: the run must fail")
    add("--keep", action="store_true", help="keep the records of a run that passed, too")
    given = parser.parse_args(arguments)
    if given.batch < 1:
        parser.error("--batch must be at least 1")
    return given


def main(arguments: list[str] | None = None) -> int:
    given = _parse(arguments)
    reports = []
    for database in given.databases:
        plan = Plan(
            database,
            given.seed,
            given.seconds,
            spark=not given.no_spark,
            fencing=not given.without_fencing,
            only=given.only,
            batch=given.batch,
        )
        folder = Path(tempfile.mkdtemp(prefix=f"rowq-chaos-{database}-"))
        print(f"{database}, seed {plan.seed}: recording in {folder}", file=sys.stderr)
        reports.append(report := run(plan, folder))
        if not report.has_passed:
            print(f"{figures.complaints(report)}\nThe records are kept.", file=sys.stderr)
        elif not given.keep:
            shutil.rmtree(folder)
    print(figures.table(reports))
    return 0 if all(report.has_passed for report in reports) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except MissingServer as missing:
        sys.exit(str(missing))
    except KeyboardInterrupt:
        sys.exit(130)
