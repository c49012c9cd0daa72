"""A table that is mirrored to Delta, which DuckDB then reads. Its writes know nothing of rowq.

Each run changes some products and updates the lake. Kill it at any point, and run it again.

Usage: python examples/mirrored_table.py [URL] [FOLDER]
"""

import random
import sys

import duckdb
import sqlalchemy as sa
from deltalake import DeltaTable

import rowq
import rowq.spark


def main(url: str = "sqlite:///products.db", folder: str = "lake/products") -> None:
    engine = sa.create_engine(url)
    products = sa.Table(
        "products",
        sa.MetaData(),
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("stock", sa.Integer),
    )
    products.create(engine, checkfirst=True)
    with rowq.connect(engine) as broker:
        broker.migrate()

    for _day in range(2):  # The very first mirror copies the table. Later ones merge its changes.
        with engine.begin() as conn:
            conn.execute(products.insert(), [{"stock": random.randint(1, 4)} for _ in range(50)])
            conn.execute(products.update().values(stock=products.c.stock - 1))
            conn.execute(products.delete().where(products.c.stock == 0))
        rowq.spark.mirror(rowq.spark.session(), "products", folder, url=url, once=True)

    lake = duckdb.connect().from_arrow(DeltaTable(folder).to_pyarrow_dataset())
    [(count, stock)] = lake.aggregate("count(*), sum(stock)").fetchall()
    print(f"{count} products, {stock} in stock")


if __name__ == "__main__":
    main(*sys.argv[1:])
