"""The routes for remote brokers and workers. client/remote/protocol.py says what they carry."""

from functools import partial

from starlette.routing import Route

from rowq.client.remote.protocol import PATH
from rowq.server.remote import methods, sending, working
from rowq.server.remote.endpoint import answer
from rowq.server.service import Service

# Each gets every queue, topic, message, lease and list through `call.access`.
OPERATIONS = {**working.OPERATIONS, **sending.OPERATIONS, **methods.OPERATIONS}


def routes(service: Service) -> list[Route]:
    return [
        Route(PATH + name, partial(answer, service, name, operation), methods=["POST"])
        for name, operation in OPERATIONS.items()
    ]
