"""The real side: calls into rowq, and plain SQL to look at its tables and to make time pass."""

import asyncio
import json

import sqlalchemy as sa

WAYS = ("plainly", "under aio", "on a connection", "after a rollback")

_STORES = ("messages", "history", "keys", "groups", "queues", "subscriptions")
_STORES += ("limits", "lanes", "notes")
_LONG_AGO = "'2001-01-01 00:00:00'"
_PASSING = {
    "ttl": f"UPDATE rowq_messages SET expires_at = {_LONG_AGO} WHERE expires_at IS NOT NULL",
    "windows": f"UPDATE rowq_keys SET keep_until = {_LONG_AGO} WHERE keep_until IS NOT NULL",
    "idle": f"UPDATE rowq_queues SET idle_until = {_LONG_AGO} WHERE idle_until IS NOT NULL",
}


class Subject:
    def __init__(self, broker, engine, autocommitting):
        self.broker, self._engine, self._autocommitting = broker, engine, autocommitting
        self.called = set()  # Qualified names of methods.
        self.sql("CREATE TABLE things (id int PRIMARY KEY, n int)")
        self.call(broker.attach("things").migrate)

    def sql(self, text, **values):
        result = self._autocommitting.execute(sa.text(text), values)
        return list(map(tuple, result)) if result.returns_rows else None

    def reset(self, things):
        for table in (*(f"rowq_{name}" for name in _STORES), "things"):
            self.sql(f"DELETE FROM {table}")
        self.sql(f"INSERT INTO things (id, n) VALUES {', '.join(map(str, things.items()))}")

    def call(self, method, *args, way="plainly", **options):
        self.called.add(method.__qualname__)
        if way == "plainly":
            return method(*args, **options)
        if way == "under aio":
            return asyncio.run(getattr(method.__self__.aio, method.__name__)(*args, **options))
        with self._engine.connect() as conn:
            if way == "after a rollback":
                method(*args, conn=conn, **options)
                conn.rollback()
            result = method(*args, conn=conn, **options)
            conn.commit()
            return result

    def let_pass(self, what):
        self.sql(_PASSING[what])

    def messages(self):
        """By id: queue, state, n, attempts, crashes, priority, key and the flag of a cancel."""
        found = self.sql(
            "SELECT id, queue, state, payload, attempts, crashes, priority, dedupe_key, "
            "(SELECT m.cancel_requested FROM rowq_messages m WHERE m.id = a.id) FROM rowq_all a"
        )
        seen = {id_: (queue, state, _n(body), *rest) for id_, queue, state, body, *rest in found}
        assert len(seen) == len(found)
        return seen

    def things(self):
        """By key: n, status, attempts, crashes and priority."""
        columns = "id, n, rowq_status, rowq_attempts, rowq_crashes, rowq_priority"
        return {id_: tuple(rest) for id_, *rest in self.sql(f"SELECT {columns} FROM things")}

    def holders(self, queue):
        """The holder of each live message, by id."""
        if queue.startswith("table:"):
            return dict(self.sql("SELECT id, rowq_holder FROM things WHERE rowq_status = 'queued'"))
        held = "NULLIF(holder, 'lane')"
        return dict(self.sql(f"SELECT id, {held} FROM rowq_messages WHERE queue = :q", q=queue))

    def renewable(self, queue):
        """The ids of the live messages that have a lease's token."""
        if queue.startswith("table:"):
            found = self.sql("SELECT id FROM things WHERE rowq_lease_token IS NOT NULL")
        else:
            found = self.sql("SELECT id FROM rowq_messages WHERE lease_token IS NOT NULL")
        return {id_ for (id_,) in found}

    def heads(self):
        return self.sql("SELECT queue, group_key, head_id FROM rowq_groups WHERE head_id > 0")

    def blame_a_worker(self, id_):
        """Make a lease look like that of a worker's process."""
        table, column = ("things", "rowq_holder") if id_ < 0 else ("rowq_messages", "holder")
        self.sql(f"UPDATE {table} SET {column} = 'worker' WHERE id = {id_}")


def _n(payload):
    return (payload if isinstance(payload, dict) else json.loads(payload))["n"]
