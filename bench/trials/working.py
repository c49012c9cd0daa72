"""Runs a worker as a deployment does: on the main thread of its process."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import rowq
from bench.child import Figures


def work_while(broker: rowq.Broker, measure: Callable[[], Figures]) -> Figures:
    worker = rowq.Worker(broker)
    with ThreadPoolExecutor(1) as beside:
        measuring = beside.submit(measure)
        measuring.add_done_callback(lambda _: worker.stop(wait=False))
        worker.run()
    return measuring.result()
