"""Amazon SQS's JSON protocol, translated onto the client. docs/sqs.md lists the differences."""

from rowq.server.sqs.endpoint import create_endpoint

__all__ = ["create_endpoint"]
