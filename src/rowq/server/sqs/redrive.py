"""RedrivePolicy, which is `dead_letter` with `max_attempts`, and RedriveAllowPolicy."""

import json
import re
from typing import Any

from rowq.model.limits import UNLIMITED, is_storable
from rowq.server.sqs.call import Call, SqsQueue, is_fifo, split_arn
from rowq.server.sqs.errors import SqsError, invalid_value, shown

_MOST_RECEIVES = 1_000
_MOST_SOURCES = 10


def policy(call: Call, dead_letter: str, max_attempts: int) -> str:
    return _write(
        {"deadLetterTargetArn": call.arn_of(dead_letter), "maxReceiveCount": max_attempts}
    )


def settings_of(checked: str) -> tuple[str | None, int]:
    if not checked:
        return None, UNLIMITED
    fields = json.loads(checked)
    return fields["deadLetterTargetArn"].split(":", 5)[5], fields["maxReceiveCount"]


async def check_policy(call: Call, queue: str, text: str) -> str:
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
    return policy(call, target.name, int(count))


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
