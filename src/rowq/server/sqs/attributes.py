"""A queue's attributes: their ranges and defaults, and the settings that some of them are."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from rowq.model.limits import MAX_PAYLOAD_BYTES, UNLIMITED
from rowq.model.settings import Settings
from rowq.server.sqs import redrive
from rowq.server.sqs.call import Call, is_fifo
from rowq.server.sqs.errors import SqsError, unknown_attribute, unsupported
from rowq.server.sqs.stored import stored_in, storing


class Range(NamedTuple):
    low: int
    high: int
    default: int


RANGES = {
    "DelaySeconds": Range(0, 900, 0),
    "MaximumMessageSize": Range(1_024, MAX_PAYLOAD_BYTES, MAX_PAYLOAD_BYTES),
    "MessageRetentionPeriod": Range(60, 1_209_600, 345_600),
    "ReceiveMessageWaitTimeSeconds": Range(0, 20, 0),
    "VisibilityTimeout": Range(0, 43_200, 30),
    "KmsDataKeyReusePeriodSeconds": Range(60, 86_400, 300),
}
_FIFO_CHOICES = {  # The first is the default.
    "ContentBasedDeduplication": ("false", "true"),
    "DeduplicationScope": ("queue", "messageGroup"),
    "FifoThroughputLimit": ("perQueue", "perMessageGroupId"),
}
_ENCRYPTION_ADVICE = "Encrypt the database's storage instead."
POLICY_ADVICE = "Access is granted by the scopes of the server's tokens."
# Each with the value that turns it off, which tools such as Terraform send.
_UNSUPPORTED = {
    "Policy": ("", POLICY_ADVICE),
    "KmsMasterKeyId": ("", _ENCRYPTION_ADVICE),
    "SqsManagedSseEnabled": ("false", _ENCRYPTION_ADVICE),
}
SETTABLE = {*RANGES, *_FIFO_CHOICES, *_UNSUPPORTED, "RedrivePolicy", "RedriveAllowPolicy"}
FIFO_ONLY = {*_FIFO_CHOICES, "FifoQueue"}

NEW_QUEUE = Settings(
    max_attempts=UNLIMITED, max_age=float(RANGES["MessageRetentionPeriod"].default)
)


def number(settings: Settings, name: str) -> int:
    return int(stored_in(settings).attributes.get(name, RANGES[name].default))


def read(call: Call, queue: str, settings: Settings) -> dict[str, str]:
    """The attributes that can be set, as they stand."""
    found = {name: str(span.default) for name, span in RANGES.items() if "Kms" not in name}
    found["SqsManagedSseEnabled"] = "false"
    if is_fifo(queue):
        found |= {name: choices[0] for name, choices in _FIFO_CHOICES.items()}
        found["FifoQueue"] = "true"
    # A queue that keeps messages for ever reports the longest that SQS can say.
    retention = settings.max_age or RANGES["MessageRetentionPeriod"].high
    found["MessageRetentionPeriod"] = str(round(retention))
    if settings.dead_letter is not None:
        found["RedrivePolicy"] = redrive.policy(call, settings.dead_letter, settings.max_attempts)
    return found | stored_in(settings).attributes


async def check(call: Call, queue: str, given: Mapping[str, str]) -> dict[str, str]:
    """The attributes spelled as `read` spells them. An empty value unsets a policy."""
    checked = {}
    for name, value in given.items():
        if name == "RedrivePolicy":
            checked[name] = value and await redrive.check_policy(call, queue, value)
        elif name == "RedriveAllowPolicy":
            checked[name] = value and redrive.check_allow_policy(value)
        else:
            checked[name] = _check_plain(queue, name, value)
    return checked


def changes(settings: Settings, checked: Mapping[str, str], now: int) -> dict[str, Any]:
    own = dict(checked)
    changed: dict[str, Any] = {}
    if retention := own.pop("MessageRetentionPeriod", None):
        changed["max_age"] = float(retention)
    if (policy := own.pop("RedrivePolicy", None)) is not None and (policy or settings.dead_letter):
        changed["dead_letter"], changed["max_attempts"] = redrive.settings_of(policy)
    kept = {name: value for name, value in (stored_in(settings).attributes | own).items() if value}
    scope = kept.get("DeduplicationScope", "queue")
    if kept.get("FifoThroughputLimit") == "perMessageGroupId" and scope == "queue":
        raise _invalid(
            "FifoThroughputLimit",
            " Reason: perMessageGroupId needs the DeduplicationScope messageGroup.",
        )
    return changed | storing(settings, attributes=kept, modified_at=now)


def _check_plain(queue: str, name: str, value: str) -> str:
    if name in RANGES:
        low, high, _ = RANGES[name]
        if not re.fullmatch("[0-9]{1,20}", value) or not low <= int(value) <= high:
            raise _invalid(name)
        return str(int(value))
    if name in _UNSUPPORTED:
        off, advice = _UNSUPPORTED[name]
        if value.lower() != off:
            raise unsupported(f"the attribute {name}", advice)
        return off
    if name not in FIFO_ONLY or not is_fifo(queue):
        raise unknown_attribute(name)
    spelled = value.lower() if value.lower() in ("true", "false") else value
    if name == "FifoQueue" and spelled != "true":
        raise _invalid(name, " Reason: Modifying queue type is not supported.")
    if name != "FifoQueue" and spelled not in _FIFO_CHOICES[name]:
        raise _invalid(name)
    return spelled


def _invalid(name: str, reason: str = "") -> SqsError:
    return SqsError("InvalidAttributeValue", f"Invalid value for the parameter {name}.{reason}")
