"""One worker with its defaults drains a queue through `rowq serve`, on the same machine."""

from bench.child import Figures
from bench.trials.drain import drain
from bench.trials.http import server
from bench.trials.tables import Tables


def through_a_server(url: str, count: int) -> Figures:
    tables = Tables(url)
    tables.send(count)
    tables.settle_down()
    with server(url) as port:
        return drain(f"http://127.0.0.1:{port}", tables, count)
