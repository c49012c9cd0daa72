"""What `rowq worker` runs in the trial of several processes."""

import rowq
from bench.timing import QUEUE

broker = rowq.connect()


@broker.queue(QUEUE).handler
def handle(delivery: rowq.Delivery[object]) -> None:
    pass
