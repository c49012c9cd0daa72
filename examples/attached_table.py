"""The application's own table as a queue: each unpaid invoice is charged exactly once.

Usage: python examples/attached_table.py [URL of an empty database]
"""

import sys

import sqlalchemy as sa

import rowq

engine = sa.create_engine(sys.argv[1] if len(sys.argv) > 1 else "sqlite:///invoices.db")
with engine.begin() as conn:
    conn.execute(sa.text("CREATE TABLE invoices (id int PRIMARY KEY, cents int, paid boolean)"))
    conn.execute(sa.text("INSERT INTO invoices VALUES (1, 500, false), (2, 900, true)"))
    conn.execute(sa.text("INSERT INTO invoices VALUES (3, -1, false)"))

broker = rowq.connect(engine)
broker.migrate()
invoices = broker.attach("invoices")
invoices.migrate()


@invoices.handler(guarantee="exactly_once")
def charge(delivery: rowq.Delivery) -> None:
    if delivery.payload["cents"] < 0:
        raise rowq.Fail("negative amount")
    paid = sa.text("UPDATE invoices SET paid = true WHERE id = :id")
    delivery.conn.execute(paid, {"id": delivery.id})


invoices.enqueue(where={"paid": False})
rowq.Worker(broker).run(until_empty=True)

with engine.connect() as conn:
    report = sa.text("SELECT id, rowq_status, rowq_last_error FROM invoices ORDER BY id")
    for row in conn.execute(report):
        print(*row)
