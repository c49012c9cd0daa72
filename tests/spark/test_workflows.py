"""A stream ends a workflow's children, and an export's pruning takes its steps along."""

import rowq
from rowq.pipeline import prune_exported
from tests.spark.driving import count


def test_a_stream_ends_children_and_pruning_an_export_forgets_the_steps(
    broker, queue, query, engine
):
    @broker.queue("flows").workflow
    def load(steps):
        return len(steps.gather("rows", [rowq.Draft(n, queue=queue.name) for n in range(5)]))

    ticket = load.send()
    rowq.testing.drain(broker)
    batches, _ = query(maxRowsPerTrigger=3).drain()
    rowq.testing.drain(broker)
    assert (list(map(len, batches)), ticket.wait(0)) == ([3, 2], 5)
    query(table="history", stream="lake").drain()
    assert prune_exported(broker, "lake") == 6
    assert count(engine, "rowq_steps") == count(engine, "rowq_children") == 0
