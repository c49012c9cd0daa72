from contextlib import ExitStack

import pytest

from rowq.server import create_app
from tests.server.serving import Served, client, serving


@pytest.fixture
def serve(broker):
    """`serve(tokens=…, account_id=…)` starts a server on `broker`, and gives its base URL."""
    with ExitStack() as stack:

        def start(**options) -> str:
            return stack.enter_context(serving(create_app(broker, **{"tokens": {}, **options})))

        yield start


@pytest.fixture
def http(serve):
    """A client of a server that has no token."""
    with client(serve()) as opened:
        yield opened


@pytest.fixture
def rowq_serve(url, tmp_path):
    """Starts `rowq serve` on `url`, with more arguments and environment variables."""
    started = []

    def start(*arguments: str, **environment: str) -> Served:
        log = tmp_path / f"serve-{len(started)}.log"
        started.append(Served(log, arguments, {"ROWQ_URL": url, **environment}))
        return started[-1]

    yield start
    for served in started:
        served.process.kill()
        served.process.wait()
