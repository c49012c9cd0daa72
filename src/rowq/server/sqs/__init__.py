"""Amazon SQS's JSON protocol, translated onto the client. docs/sqs.md lists the differences."""

from rowq.server.sqs.endpoint import SqsEndpoint

__all__ = ["SqsEndpoint"]
