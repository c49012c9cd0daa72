"""Each customer chooses when their report is made, in their own time zone.

The schedule commits with the customer's own row. Run it: python customer_reports.py [URL]
"""

import sys

import sqlalchemy as sa

import rowq

engine = sa.create_engine(sys.argv[1] if len(sys.argv) > 1 else "sqlite:///reports.db")
broker = rowq.connect(engine)


@broker.queue("reports").task
def make_report() -> str:
    delivery = rowq.current_delivery()
    return f"Report for {delivery.tenant}, in {delivery.tick.tzinfo}"


def choose_time(customer: str, cron: str, zone: str) -> None:
    """What a settings page would call. A bad choice raises InvalidInput, and stores nothing."""
    with engine.begin() as conn:
        conn.execute(
            sa.text("INSERT INTO report_times VALUES (:c, :t)"), {"c": customer, "t": cron}
        )
        draft = make_report.using(tenant=customer).draft()
        broker.save_schedule(f"{customer} report", cron, draft, zone, overlap="skip", conn=conn)


broker.migrate()
with engine.begin() as setup:
    setup.execute(sa.text("CREATE TABLE report_times (customer VARCHAR(50), cron VARCHAR(50))"))

choose_time("acme", "0 7 * * MON", "Europe/Berlin")
choose_time("globex", "0 18 1 * *", "America/Denver")
try:
    choose_time("initech", "0 25 * * *", "UTC")
except rowq.InvalidInput:
    print("Refused: initech")

tickets = [plan.run_now() for plan in broker.schedules()]  # Rather than wait for Monday.
rowq.Worker(broker).run(until_empty=True)
for ticket in tickets:
    print(ticket.wait(5))
