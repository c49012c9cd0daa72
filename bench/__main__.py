"""Measures rowq beside its peers and any commit.

Progress goes to standard error, and tables to standard output.
"""

import argparse
import math
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from bench import report, results
from bench.child import ROOT
from bench.measures import MEASURES
from bench.plan import DATABASES
from bench.runner import Heat, Runner, heats


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.list:
        _list()
        return 0
    if options.report:
        if not options.output.exists():
            parser.error(f"{options.output} does not exist. Run some measures first.")
        print(report.markdown(results.latest(results.read(options.output))))
        return 0
    measures = [MEASURES[name] for name in options.only or MEASURES]
    entrants = {"with_peers": options.peers, "against": options.against}
    chosen = list(heats(measures, options.databases, options.rounds, **entrants))
    if not chosen:
        parser.error("None of those measures runs on those databases. See --list.")
    found = _run(chosen, options)
    print(report.markdown(found))
    return int(any(result.error for result in found))


def _run(chosen: list[Heat], options: argparse.Namespace) -> list[results.Result]:
    found = []
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    started = time.monotonic()
    with suppress(KeyboardInterrupt), Runner(options.scale, options.timeout) as runner:
        for index, heat in enumerate(chosen):
            if time.monotonic() - started > options.minutes * 60:
                _say(f"Time is up, with {len(chosen) - index} of {len(chosen)} rounds not run.")
                break
            for contestant in heat.contestants:
                found.append(result := runner.run(heat, contestant))
                results.append(options.output, result)
                outcome = f"FAILED. {result.error}" if result.error else None
                _say(
                    f"{time.monotonic() - started:5.0f} s  {result.measure} on {result.database}, "
                    f"{result.label} ({report.given(result)}): "
                    f"{outcome or report.describe(result.figures)}"
                )
    return found


def _list() -> None:
    for measure in MEASURES.values():
        others = [name for name in measure.possible_on if name not in measure.usually_on]
        on_request = f" (on request: {', '.join(others)})" if others else ""
        print(f"{measure.name:17}{measure.about}")
        print(f"{'':17}{'; '.join(one.name for one in measure.contestants)}")
        print(f"{'':17}rounds: {measure.rounds}; on {', '.join(measure.usually_on)}{on_request}")


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = parser.add_argument
    add("--list", action="store_true", help="list the measures")
    add("--only", type=_names(MEASURES), metavar="A,B", help="these measures (default: all)")
    add("--databases", type=_names(DATABASES), metavar="A,B", help="default: as --list shows")
    add("--against", type=_commit, metavar="REF", help="also run rowq as it is at this git ref")
    add("--rounds", type=_positive(int), help="default: as --list shows")
    add("--scale", type=_positive(float), default=1, help="multiplies every count of messages")
    add("--no-peers", dest="peers", action="store_false", help="leave out other queues")
    add("--minutes", type=_positive(float), default=math.inf, help="begin no round after this")
    add("--timeout", type=_positive(float), default=600, help="seconds for one contestant's round")
    add("--output", type=Path, default=ROOT / "out/bench.jsonl", help="results are appended here")
    add("--report", action="store_true", help="only print each measure's last run from --output")
    return parser


def _commit(ref: str) -> str:
    command = ["git", "rev-parse", "--short", "--verify", "--end-of-options", f"{ref}^{{commit}}"]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if found.returncode:
        raise argparse.ArgumentTypeError(f"{ref!r} is no commit, branch or tag of this clone")
    return found.stdout.strip()


def _names(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return names

    return parse


def _positive(kind: type[float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError("give a number above zero")
        return value

    return number


if __name__ == "__main__":
    sys.exit(main())
