"""The shortcut for acks of messages that nothing waits for: move them straight to history.

The general way loads each row, applies a transition and writes it back. Most acks need none of
that, and skipping it multiplies a worker's speed. An ack that does not qualify is left untouched
here, and settle.py then takes the general way with it.
"""

from collections.abc import Sequence

from rowq.model.outcome import Outcome
from rowq.store.dialects.base import Dialect
from rowq.store.messages.acks import in_steps, postgresql, sqlite
from rowq.store.statement import Op


def ack(dialect: Dialect, acks: Sequence[Outcome], *, skip: bool) -> Op[Sequence[Outcome]]:
    """Returns the acks that it has stored."""
    if not acks:
        return ()
    if dialect.has_writable_ctes:
        return (yield from postgresql.ack(dialect, acks, skip))
    has_results = any([one.result for one in acks])  # noqa: C419 - quicker than a generator
    if dialect.single_writer and not has_results:
        return (yield from sqlite.ack(dialect, acks))
    return (yield from in_steps.ack(dialect, acks, has_results, skip))
