"""A review flow: a handler decides small refunds, and people decide the rest.

Usage: python examples/review.py [URL of an empty database]
"""

import sys

import rowq

broker = rowq.connect(sys.argv[1] if len(sys.argv) > 1 else "sqlite:///review.db")
broker.migrate()
refunds = broker.queue("refunds")


@refunds.handler(where={"amount": {"$lte": 100}})
def decide(delivery: rowq.Delivery) -> str | None:
    if delivery.payload["reason"] == "other":
        return delivery.move("refunds.review")
    return "approved by rule"


tickets = [
    refunds.send({"amount": amount, "reason": reason})
    for amount, reason in [(20, "damaged"), (30, "other"), (900, "late")]
]
rowq.Worker(broker).run(until_empty=True)

for stage, person in [("refunds", "first line"), ("refunds.review", "reviewer")]:
    while case := broker.queue(stage).take(person):
        case.finish(f"approved by {person}")

for ticket in tickets:
    print(ticket.wait(timeout=5))
