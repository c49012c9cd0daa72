"""Amazon SQS's JSON protocol, translated onto the client. docs/sqs.md lists the differences."""

from rowq.server.sqs.endpoint import Endpoint

__all__ = ["Endpoint"]
