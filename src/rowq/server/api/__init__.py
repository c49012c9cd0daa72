"""The REST API under /v1. Importing each of these modules adds its routes to OPERATIONS."""

from rowq.server.api import messages, queues, receiving
from rowq.server.api.operation import OPERATIONS

__all__ = ["OPERATIONS", "messages", "queues", "receiving"]
