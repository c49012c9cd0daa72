"""Results as Markdown: ratios to targets and to another commit, every figure, and the setting."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from bench.measures import MEASURES
from bench.plan import DATABASES, Measure, Target, more_is_better
from bench.results import Result

Rounds = Mapping[str, Sequence[Result]]  # By label.
_TIMES = "\N{MULTIPLICATION SIGN}"


def markdown(results: Sequence[Result]) -> str:
    targets, changes, figures = [], [], []
    for measure, database, rounds in _grouped(results):
        where = [measure.name, database]
        for target in measure.targets:
            if database in target.databases:
                targets.append([*where, *_judge(target, rounds)])
        changes += [[*where, *row] for row in _changes(rounds)]
        figures += [[*where, name, *_summarise(theirs)] for name, theirs in rounds.items()]
    tables = {
        "Measure,Database,Of,Beside,Result,Must reach,Aim,Verdict": targets,
        "Measure,Database,Of,Against,Figure,Now,Then,Ratio,Better is": changes,
        "Measure,Database,Contestant,Given,Rounds,Median,Spread,Also": figures,
        "Setting,Value": _setting(results),
    }
    return "\n\n".join(_table(header, rows) for header, rows in tables.items() if rows)


def describe(figures: Mapping[str, float]) -> str:
    return ", ".join(f"{_number(value)} {unit}" for unit, value in figures.items())


def given(result: Result) -> str:
    """The counts that it ran with, since slow contestants get fewer, and a peer's tuning."""
    numbers = {name: value for name, value in result.arguments.items() if type(value) is int}
    return ", ".join(f"{name} {value:,}" for name, value in numbers.items())


def _grouped(results: Sequence[Result]) -> Iterator[tuple[Measure, str, Rounds]]:
    for measure in MEASURES.values():
        for database in DATABASES:
            rounds = defaultdict(list)
            for result in results:
                if (result.measure, result.database) == (measure.name, database):
                    rounds[result.label].append(result)
            if rounds:
                yield measure, database, dict(rounds)


def _values(results: Iterable[Result], figure: str) -> list[float]:
    return [result.figures[figure] for result in results if figure in result.figures]


def _judge(target: Target, rounds: Rounds) -> list[str]:
    medians = {
        name: statistics.median(values)
        for name in (target.subject, *target.beside)
        if (values := _values(rounds.get(name, ()), target.figure))
    }
    unit = _TIMES if target.beside else ""
    sign = "≥" if more_is_better(target.figure) else "≤"
    bounds = ["" if one is None else f"{sign} {one:g}{unit}" for one in (target.must, target.aim)]
    # Without every rival's figure, the best of them is unknown.
    if len(medians) <= len(target.beside):
        return [target.subject, ", ".join(target.beside), "", *bounds, "not measured"]
    value, rival = medians[target.subject], ""
    if target.beside:
        rival = (max if more_is_better(target.figure) else min)(
            target.beside, key=medians.__getitem__
        )
        value /= medians[rival]
    outcome = f"{_number(value)}{unit} {target.figure}"
    return [target.subject, rival, outcome, *bounds, _verdict(target, value)]


def _changes(rounds: Rounds) -> Iterator[list[str]]:
    """Each figure that both the working tree and the other commit gave."""
    for theirs in rounds.values():
        if not (commit := theirs[0].commit):
            continue
        name = theirs[0].contestant
        for figure in dict.fromkeys(figure for result in theirs for figure in result.figures):
            if ours := _values(rounds.get(name, ()), figure):
                now, then = statistics.median(ours), statistics.median(_values(theirs, figure))
                ratio = f"{_number(now / then)}{_TIMES}" if then else ""
                better = "more" if more_is_better(figure) else "less"
                yield [name, commit, figure, _number(now), _number(then), ratio, better]


def _verdict(target: Target, value: float) -> str:
    def reaches(bound: float) -> bool:
        return value >= bound if more_is_better(target.figure) else value <= bound

    if target.must is None:
        return ""
    if target.aim is not None and reaches(target.aim):
        return "aim reached"
    return "reached" if reaches(target.must) else "**missed**"


def _summarise(results: Sequence[Result]) -> list[str]:
    good = [result for result in results if result.figures]
    failures = len(results) - len(good)
    rounds = f"{len(good)}, and {failures} **failed**" if failures else str(len(good))
    if not good:
        return [given(results[0]), rounds, "", "", ""]
    medians = {unit: statistics.median(_values(good, unit)) for unit in good[0].figures}
    main = next(iter(medians))
    values = _values(good, main)
    spread = f"{_number(min(values))} to {_number(max(values))}" if len(values) > 1 else ""
    return [given(good[0]), rounds, describe({main: medians.pop(main)}), spread, describe(medians)]


def _setting(results: Sequence[Result]) -> list[list[str]]:
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for result in results:
        for name, value in {"date": result.run[:10], **result.setting}.items():
            values[name][value] = None
    return [[name, "; ".join(seen)] for name, seen in values.items()]


def _number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _table(header: str, rows: Sequence[Sequence[str]]) -> str:
    names = header.split(",")
    return "\n".join(f"| {' | '.join(row)} |" for row in [names, ["---"] * len(names), *rows])
