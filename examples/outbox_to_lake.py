"""An outbox that is merged into a Delta table, which DuckDB then reads.

Each run changes some customers and updates the lake. Kill it at any point, and run it again.

Usage: python examples/outbox_to_lake.py [URL] [FOLDER]
"""

import random
import sys

import duckdb
import sqlalchemy as sa
from deltalake import DeltaTable

import rowq
import rowq.spark


def main(url: str = "sqlite:///customers.db", folder: str = "lake/customers") -> None:
    engine = sa.create_engine(url)
    customers = sa.Table(
        "customers",
        sa.MetaData(),
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("plan", sa.String(20)),
    )
    customers.create(engine, checkfirst=True)

    with rowq.connect(engine) as broker:
        broker.migrate()
        for _ in range(100):
            id_, plan = random.randrange(30), random.choice(["free", "team", "business", None])
            with engine.begin() as conn:  # The row and its message commit together.
                conn.execute(customers.delete().where(customers.c.id == id_))
                if plan is not None:
                    conn.execute(customers.insert().values(id=id_, plan=plan))
                broker.queue("customer-changes").send({"id": id_, "plan": plan}, conn=conn)

    rowq.spark.run(
        rowq.spark.session(),
        "customer-changes",
        folder,
        url=url,
        once=True,
        format="delta",
        schema="id INT NOT NULL, plan STRING",
        merge_key="id",
        delete_when="plan IS NULL",
    )

    lake = duckdb.connect().from_arrow(DeltaTable(folder).to_pyarrow_dataset())
    for plan, count in lake.aggregate("plan, count(*)").order("plan").fetchall():
        print(f"{count} on the {plan} plan")


if __name__ == "__main__":
    main(*sys.argv[1:])
