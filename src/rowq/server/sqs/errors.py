"""SQS's errors. An SDK picks its exception class by the shape, and reports the legacy code."""

from typing import Any

_OLD = "AWS.SimpleQueueService."
_LEGACY_CODES = {
    "QueueDoesNotExist": _OLD + "NonExistentQueue",
    "QueueNameExists": "QueueAlreadyExists",
    "BatchEntryIdsNotDistinct": _OLD + "BatchEntryIdsNotDistinct",
    "BatchRequestTooLong": _OLD + "BatchRequestTooLong",
    "EmptyBatchRequest": _OLD + "EmptyBatchRequest",
    "InvalidBatchEntryId": _OLD + "InvalidBatchEntryId",
    "MessageNotInflight": _OLD + "MessageNotInflight",
    "PurgeQueueInProgress": _OLD + "PurgeQueueInProgress",
    "TooManyEntriesInBatchRequest": _OLD + "TooManyEntriesInBatchRequest",
    "UnsupportedOperation": _OLD + "UnsupportedOperation",
    "InvalidParameterValueException": "InvalidParameterValue",
    "MissingRequiredParameterException": "MissingParameter",
    "UnknownOperationException": "InvalidAction",
    "SerializationException": "MalformedInput",
    "AccessDeniedException": "AccessDenied",
    "IncompleteSignatureException": "IncompleteSignature",
    "InvalidSignatureException": "SignatureDoesNotMatch",
    "MissingAuthenticationTokenException": "MissingAuthenticationToken",
}
_STATUSES = {
    "AccessDeniedException": 403,
    "InvalidSignatureException": 403,
    "MissingAuthenticationTokenException": 403,
    "PurgeQueueInProgress": 403,
    "ReceiptHandleIsInvalid": 404,
    "ResourceNotFoundException": 404,
    "RequestEntityTooLarge": 413,
    "InternalFailure": 500,
    "ServiceUnavailable": 503,
}


class SqsError(Exception):
    def __init__(self, shape: str, message: str) -> None:
        super().__init__(message)
        self.shape = shape
        self.code = _LEGACY_CODES.get(shape, shape)
        self.status = _STATUSES.get(shape, 400)

    @property
    def headers(self) -> dict[str, str]:
        fault = "Sender" if self.status < 500 else "Receiver"
        return {"x-amzn-query-error": f"{self.code};{fault}"}

    @property
    def body(self) -> dict[str, str]:
        return {"__type": f"com.amazonaws.sqs#{self.shape}", "message": str(self)}

    def as_batch_entry(self, entry_id: str) -> dict[str, Any]:
        return {"Id": entry_id, "SenderFault": True, "Code": self.code, "Message": str(self)}


def invalid(message: str) -> SqsError:
    return SqsError("InvalidParameterValueException", message)


def invalid_value(name: str, value: object, reason: str) -> SqsError:
    return invalid(f"Value {shown(value)} for parameter {name} is invalid. Reason: {reason}")


def missing(name: str) -> SqsError:
    message = f"The request must contain the parameter {name}."
    return SqsError("MissingRequiredParameterException", message)


def no_such_queue() -> SqsError:
    return SqsError("QueueDoesNotExist", "The specified queue does not exist.")


def unknown_attribute(name: str) -> SqsError:
    return SqsError("InvalidAttributeName", f"Unknown Attribute {shown(name)}.")


def unsupported(what: str, advice: str) -> SqsError:
    return SqsError("UnsupportedOperation", f"rowq does not support {what}. {advice}")


def shown(value: object) -> str:
    """A caller's value, cut so that an error stays small."""
    text = str(value)
    return text if len(text) <= 300 else text[:300] + "…"
