"""The REST API under /v1."""

from rowq.server.api import edits, messages, queues, receiving, schedules
from rowq.server.api.operation import Operation

# Routes are tried in order, so the busiest come first.
OPERATIONS: list[Operation] = [
    *receiving.routes,
    *messages.routes,
    *edits.routes,
    *queues.routes,
    *schedules.routes,
]
