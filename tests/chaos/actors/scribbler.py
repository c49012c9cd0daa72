"""An application that knows nothing of rowq, and writes at random to the table that is mirrored."""

import os
import time
from contextlib import suppress

import sqlalchemy as sa

from tests.chaos.actors.part import MIRRORED, Part
from tests.support.databases import plain_engine

_IDS = 300
_WRITES = (
    *[f"INSERT INTO {MIRRORED} (id, note) VALUES (:id, :note)"] * 3,
    f"UPDATE {MIRRORED} SET note = :note WHERE id BETWEEN :id AND :id + 2",
    f"UPDATE {MIRRORED} SET id = :other WHERE id = :id",
    f"DELETE FROM {MIRRORED} WHERE id = :id",
)


def main() -> None:
    part, engine = Part(), plain_engine(os.environ["ROWQ_URL"], poolclass=sa.NullPool)
    chance = part.random
    part.record("ready")
    while not part.is_over:
        # A taken id, like any fault, only ends that transaction.
        with suppress(sa.exc.DBAPIError), engine.connect() as conn:
            for write in chance.choices(_WRITES, k=chance.randint(1, 3)):
                ids = {name: chance.randrange(_IDS) for name in ("id", "other")}
                conn.execute(sa.text(write), ids | {"note": chance.randbytes(8).hex()})
            conn.commit() if chance.random() < 0.9 else conn.rollback()
        time.sleep(part.pause)


if __name__ == "__main__":
    main()
