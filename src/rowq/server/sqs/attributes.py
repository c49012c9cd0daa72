"""A queue's attributes: their ranges and defaults, and the settings that some of them are.

RedrivePolicy is `dead_letter` with `max_attempts`.
"""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from rowq.model.limits import MAX_PAYLOAD_BYTES, UNLIMITED, is_storable
from rowq.model.settings import Settings
from rowq.server.sqs.call import SqsCall, SqsQueue, is_fifo, split_arn, stored_in, storing
from rowq.server.sqs.errors import SqsError, invalid_value, shown, unknown_attribute, unsupported


class AttributeRange(NamedTuple):
    low: int
    high: int
    default: int


RANGES = {
    "DelaySeconds": AttributeRange(0, 900, 0),
    "MaximumMessageSize": AttributeRange(1_024, MAX_PAYLOAD_BYTES, MAX_PAYLOAD_BYTES),
    "MessageRetentionPeriod": AttributeRange(60, 1_209_600, 345_600),
    "ReceiveMessageWaitTimeSeconds": AttributeRange(0, 20, 0),
    "VisibilityTimeout": AttributeRange(0, 43_200, 30),
    "KmsDataKeyReusePeriodSeconds": AttributeRange(60, 86_400, 300),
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


def read(call: SqsCall, queue: str, settings: Settings) -> dict[str, str]:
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
        found["RedrivePolicy"] = redrive_policy(call, settings.dead_letter, settings.max_attempts)
    found |= stored_in(settings).attributes
    if call.access.token.is_limited and "sourceQueueArns" in found.get("RedriveAllowPolicy", ""):
        policy = json.loads(found["RedriveAllowPolicy"])
        parts = [arn.rpartition(":") for arn in policy["sourceQueueArns"]]
        policy["sourceQueueArns"] = [f"{head}:{call.access.name(name)}" for head, _, name in parts]
        found["RedriveAllowPolicy"] = _write(policy)
    return found


async def check(call: SqsCall, queue: str, given: Mapping[str, str]) -> dict[str, str]:
    """The attributes spelled as `read` spells them. An empty value unsets a policy."""
    checked = {}
    for name, value in given.items():
        if name == "RedrivePolicy":
            checked[name] = value and await check_redrive_policy(call, queue, value)
        elif name == "RedriveAllowPolicy":
            checked[name] = value and check_allow_policy(value)
        else:
            checked[name] = _check_plain(queue, name, value)
    return checked


def changes(settings: Settings, checked: Mapping[str, str], now: int) -> dict[str, Any]:
    own = dict(checked)
    changed: dict[str, Any] = {}
    if retention := own.pop("MessageRetentionPeriod", None):
        changed["max_age"] = float(retention)
    if (policy := own.pop("RedrivePolicy", None)) is not None and (policy or settings.dead_letter):
        changed["dead_letter"], changed["max_attempts"] = redrive_settings(policy)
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


_MOST_RECEIVES = 1_000
_MOST_SOURCES = 10


def redrive_policy(call: SqsCall, dead_letter: str, max_attempts: int) -> str:
    return _write(
        {"deadLetterTargetArn": call.arn_of(dead_letter), "maxReceiveCount": max_attempts}
    )


def redrive_settings(checked: str) -> tuple[str | None, int]:
    if not checked:
        return None, UNLIMITED
    fields = json.loads(checked)
    return fields["deadLetterTargetArn"].split(":", 5)[5], fields["maxReceiveCount"]


async def check_redrive_policy(call: SqsCall, queue: str, text: str) -> str:
    def refused(reason: str) -> SqsError:
        return invalid_value("RedrivePolicy", text, reason)

    fields = _read("RedrivePolicy", text, ("deadLetterTargetArn", "maxReceiveCount"))
    if (arn := fields.get("deadLetterTargetArn")) is None:
        raise refused("Redrive policy does not contain mandatory attribute: deadLetterTargetArn.")
    count = str(fields.get("maxReceiveCount", 10))
    if not re.fullmatch("[0-9]{1,4}", count) or not 1 <= int(count) <= _MOST_RECEIVES:
        raise refused(
            f"Invalid value for maxReceiveCount: {shown(count)}, "
            f"valid values are from 1 to {_MOST_RECEIVES} both inclusive."
        )
    if split_arn(arn) is None:
        raise refused("Invalid value for deadLetterTargetArn.")
    if (target := await call.at_arn(arn)) is None:
        raise refused("Dead letter target does not exist.")
    if target.name == queue:
        raise refused("A queue cannot be its own dead-letter queue.")
    if target.is_fifo != is_fifo(queue):
        raise refused("Dead-letter queue must be same type of queue as the source.")
    if not _admits(target, call.account_id, queue):
        raise refused(f"Queue {target.name} does not allow this queue in its RedriveAllowPolicy.")
    return redrive_policy(call, target.name, int(count))


def check_allow_policy(text: str) -> str:
    def refused(reason: str) -> SqsError:
        return invalid_value("RedriveAllowPolicy", text, reason)

    fields = _read("RedriveAllowPolicy", text, ("redrivePermission", "sourceQueueArns"))
    permission, sources = fields.get("redrivePermission"), fields.get("sourceQueueArns")
    if permission not in ("allowAll", "denyAll", "byQueue"):
        raise refused("redrivePermission must be allowAll, denyAll or byQueue.")
    if permission != "byQueue":
        if sources:
            raise refused("sourceQueueArns can be given only when redrivePermission is byQueue.")
        return _write({"redrivePermission": permission})
    if not isinstance(sources, list) or not 1 <= len(sources) <= _MOST_SOURCES:
        raise refused(f"sourceQueueArns must list from 1 to {_MOST_SOURCES} queues.")
    if not all(split_arn(arn) and len(arn) < 300 and is_storable(arn) for arn in sources):
        raise refused("Invalid value for sourceQueueArns.")
    return _write({"redrivePermission": permission, "sourceQueueArns": sources})


def _admits(target: SqsQueue, account_id: str, source: str) -> bool:
    fields = json.loads(target.stored.attributes.get("RedriveAllowPolicy", "{}"))
    if fields.get("redrivePermission", "allowAll") == "allowAll":
        return True
    return (account_id, source) in map(split_arn, fields.get("sourceQueueArns", []))


def _read(name: str, text: str, known: tuple[str, ...]) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise invalid_value(name, text, "Redrive policy is not a valid JSON map.")
    if fields.keys() - known:
        reason = f"Only following attributes are supported: [{', '.join(known)}]."
        raise invalid_value(name, text, reason)
    return fields


def _write(fields: dict[str, Any]) -> str:
    return json.dumps(fields, separators=(",", ":"))
