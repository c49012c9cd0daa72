"""A transactional outbox: an order and its message commit together, or neither does.

Usage: python examples/outbox.py [URL of an empty database]
"""

import sys

import sqlalchemy as sa

import rowq

engine = sa.create_engine(sys.argv[1] if len(sys.argv) > 1 else "sqlite:///outbox.db")
broker = rowq.connect(engine)
broker.migrate()

orders = sa.Table("orders", sa.MetaData(), sa.Column("id", sa.Integer, primary_key=True))
orders.create(engine, checkfirst=True)


@broker.queue("outbox").task
def confirm(order_id: int) -> None:
    print(f"Confirmed order {order_id}")


def place_order(card_works: bool) -> None:
    with engine.connect() as conn:
        [order_id] = conn.execute(orders.insert()).inserted_primary_key
        confirm.using(conn=conn).send(order_id)
        conn.commit() if card_works else conn.rollback()


place_order(card_works=True)
place_order(card_works=False)
rowq.Worker(broker).run(until_empty=True)
