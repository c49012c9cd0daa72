from contextlib import ExitStack

import httpx
import pytest

from rowq.server import create_app
from tests.server.serving import serving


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
    with httpx.Client(base_url=serve(), timeout=60, trust_env=False, verify=False) as client:
        yield client
