"""The figures of some runs, as a Markdown table with a column for each database."""

from collections.abc import Sequence

from tests.chaos.ledger import Ledger, was_lost_once
from tests.chaos.run import Report
from tests.chaos.timing_rules import most_running_by_tenant, recovery_times

_SHOWN_VIOLATIONS = 5


def traffic(report: Report) -> dict[str, float]:
    evidence = report.evidence
    answers = evidence.events("sent")
    doubted = {answer["name"] for answer in answers if answer["outcome"] == "in_doubt"}
    repeats = [one for one in answers if one["outcome"] == "confirmed" and one["name"] in doubted]
    once = [row for row in evidence.history if row["queue"] == "at_most_once"]
    ledger = Ledger(evidence)
    recoveries = [seconds for _, _, seconds in recovery_times(ledger)]
    figures = {
        "Seconds": round(report.seconds),
        "Messages": len(evidence.history) + len(evidence.live),
        "exactly_once effects": len(ledger.done_on("exactly_once")),
        "Workflows": len(ledger.done_on("workflows")),
        "Messages of remote workers": len(ledger.done_on("remote")),
        "Most jobs of one tenant at once": max(most_running_by_tenant(ledger).values(), default=0),
        "at_most_once messages": len(once),
        "Of those, dead with their worker's lease": sum(map(was_lost_once, once)),
        "Slowest recovery of a queue, in seconds": round(max(recoveries, default=0), 1),
        "Messages taken over from a worker": sum(row["crashes"] > 0 for row in evidence.history),
        "Sends rolled back": sum(answer["outcome"] == "rolled_back" for answer in answers),
        "Sends refused": len({one["name"] for one in answers if one["outcome"] == "refused"}),
        "Sends in doubt": len(doubted),
        "Repeats that found the first try had committed": sum(not one["new"] for one in repeats),
    }
    if report.plan.spark:
        figures["Rows in Parquet"] = len(evidence.parquet)
        figures["Rows in the mirror"] = len(evidence.lake)
        figures["Stream failures, each resumed"] = len(evidence.events("stream_failed"))
    return figures


def table(reports: Sequence[Report]) -> str:
    columns = [
        traffic(report)
        | {f"Fault: {kind}": count for kind, count in report.faults.items()}
        | {"Violations": sum(map(len, report.violations.values()))}
        for report in reports
    ]
    labels = dict.fromkeys(label for column in columns for label in column)
    rows = [["", *(report.plan.database for report in reports)], ["---", *["---:"] * len(reports)]]
    for label in sorted(labels, key=lambda label: label == "Violations"):
        rows.append([label, *(f"{one[label]:,}" if label in one else "n/a" for one in columns)])
    width = max(map(len, labels))
    return "\n".join(
        f"| {label:{width}} | {' | '.join(f'{cell:>10}' for cell in cells)} |"
        for label, *cells in rows
    )


def complaints(report: Report) -> str:
    lines = [f"Never injected: {kind}" for kind in report.never_injected]
    for promise, violations in report.violations.items():
        if violations:
            lines.append(f"Broken: {promise} ({len(violations):,})")
            lines += [f"  {violation}" for violation in violations[:_SHOWN_VIOLATIONS]]
    return "\n".join(lines)
