"""The actions on whole queues, with their attributes and tags.

Some attributes are settings of the core: RedrivePolicy is `dead_letter` with `max_attempts`.
"""

import base64
import json
import re
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import msgspec

from rowq.client import queue_admin
from rowq.client.queue import address_of
from rowq.model.draft import ATTACHED_PREFIX
from rowq.model.flow import run_async
from rowq.model.limits import MAX_PAYLOAD_BYTES, UNLIMITED, is_storable
from rowq.model.people import needs_sign_in
from rowq.model.settings import Description, Settings
from rowq.model.time import SECOND, to_moment
from rowq.server.problems import Forbidden
from rowq.server.sqs.call import (
    Reply,
    SqsCall,
    SqsError,
    SqsQueue,
    invalid,
    invalid_value,
    is_fifo,
    missing,
    no_such_queue,
    shown,
    split_arn,
    stored_in,
    storing,
    unsupported,
)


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
_POLICY_ADVICE = "Access is granted by the scopes of the server's tokens."
# Each with the value that turns it off, which tools such as Terraform send.
_UNSUPPORTED = {
    "Policy": ("", _POLICY_ADVICE),
    "KmsMasterKeyId": ("", _ENCRYPTION_ADVICE),
    "SqsManagedSseEnabled": ("false", _ENCRYPTION_ADVICE),
}
_FIFO_ONLY = {*_FIFO_CHOICES, "FifoQueue"}

_NEW_QUEUE = Settings(
    max_attempts=UNLIMITED, max_age=float(RANGES["MessageRetentionPeriod"].default)
)
_STANDARD_NAME = re.compile(r"[\w-]{1,80}", re.ASCII)
_FIFO_NAME = re.compile(r"[\w-]{1,75}\.fifo", re.ASCII)
_COUNTS = (
    "ApproximateNumberOfMessages",
    "ApproximateNumberOfMessagesNotVisible",
    "ApproximateNumberOfMessagesDelayed",
)
_READABLE = {*RANGES, *_FIFO_ONLY, *_UNSUPPORTED, *_COUNTS, "RedrivePolicy", "RedriveAllowPolicy"}
_READABLE |= {"All", "QueueArn", "CreatedTimestamp", "LastModifiedTimestamp"}
_LONGEST_PAGE = 1_000
_PURGE_SPACING = 60 * SECOND
_MOST_RECEIVES, _MOST_SOURCES = 1_000, 10
_MOST_TAGS, _LONGEST_KEY, _LONGEST_VALUE = 50, 128, 256


async def create_queue(call: SqsCall) -> Reply:
    given = call.params.get("Attributes", dict[str, str])
    name = _check_name(call.params.optional("QueueName", str), given.pop("FifoQueue", "false"))
    queue = call.access.queue(name)
    wanted = await _checked_attributes(call, name, given)
    new_tags = call.params.get("tags", dict[str, str])

    def decide(current: Description | None) -> dict[str, Any]:
        if current is not None and stored_in(current.settings).modified_at is not None:
            _check_same("attribute", wanted, _attributes_of(call, name, current.settings))
            _check_same("tag", new_tags, current.settings.tags)
            return {}
        if current is not None and current.settings.second_person and not call.access.token.name:
            raise Forbidden(needs_sign_in(name))
        # A queue that exists already gets only what is asked for: SQS's defaults drop messages.
        settings = _NEW_QUEUE if current is None else current.settings
        changes = _changes(settings, wanted, current.now if current else 0)
        changes["tags"] = _merged_tags(settings.tags, new_tags)
        return msgspec.structs.asdict(settings) | changes

    await run_async(queue_admin.revise(address_of(queue), decide))
    return {"QueueUrl": call.url_of(name)}


def _check_name(name: str | None, fifo: str) -> str:
    if name is None:
        raise missing("QueueName")
    if fifo.lower() not in ("true", "false"):
        raise _invalid("FifoQueue")
    if fifo.lower() == "true" and not _FIFO_NAME.fullmatch(name):
        raise invalid(
            "The name of a FIFO queue can only include alphanumeric characters, hyphens, or "
            "underscores, must end with .fifo suffix and be 1 to 80 in length."
        )
    if fifo.lower() == "false" and not _STANDARD_NAME.fullmatch(name):
        hint = ". A name that ends with .fifo needs FifoQueue=true." if is_fifo(name) else ""
        raise invalid(
            "Can only include alphanumeric characters, hyphens, or underscores. "
            f"1 to 80 in length{hint}"
        )
    return name


def _check_same(what: str, wanted: dict[str, str], existing: dict[str, str]) -> None:
    for name, value in wanted.items():
        if existing.get(name, "") != value:
            raise SqsError(
                "QueueNameExists",
                "A queue already exists with the same name and a different value for "
                f"{what} {shown(name)}",
            )


async def get_queue_url(call: SqsCall) -> Reply:
    name = call.params.text("QueueName")
    owner = call.params.optional("QueueOwnerAWSAccountId", str) or call.account_id
    if owner != call.account_id or await call.named(name) is None:
        raise no_such_queue()
    return {"QueueUrl": call.url_of(name)}


async def delete_queue(call: SqsCall) -> None:
    await (await call.queue_to_change()).queue.aio.delete()


async def purge_queue(call: SqsCall) -> None:
    target = await call.queue_to_change()

    def note_purge(current: Description) -> dict[str, Any]:
        if current.now - (stored_in(current.settings).purged_at or 0) < _PURGE_SPACING:
            raise SqsError(
                "PurgeQueueInProgress",
                f"Only one PurgeQueue operation on {target.name} is allowed every 60 seconds.",
            )
        return storing(current.settings, purged_at=current.now)

    await target.revise(note_purge)
    await target.queue.aio.purge()


async def list_queues(call: SqsCall) -> Reply:
    prefix = call.params.get("QueueNamePrefix", str)
    names = [queue.name for queue in await call.access.queues()]
    names = [n for n in names if n.startswith(prefix) and not n.startswith(ATTACHED_PREFIX)]
    urls, more = _page(call, names)
    return {"QueueUrls": urls, **more} if urls else {}


async def list_dead_letter_source_queues(call: SqsCall) -> Reply:
    sources = await call.sources_of((await call.queue()).name)
    urls, more = _page(call, list(filter(call.access.token.reaches, sources)))
    return {"queueUrls": urls, **more}


def _page(call: SqsCall, names: list[str]) -> tuple[list[str], Reply]:
    """The token is the last name given, so a queue that comes or goes shifts no other."""
    limit = call.params.integer("MaxResults", 1, _LONGEST_PAGE)
    try:
        token = call.params.get("NextToken", str)
        after = base64.b64decode(token, validate=True).decode()
    except ValueError:
        raise invalid("Invalid NextToken value.") from None
    rest = [name for name in names if name > after]
    page = rest[: limit or _LONGEST_PAGE]
    has_next = limit is not None and len(rest) > limit
    more = {"NextToken": base64.b64encode(page[-1].encode()).decode()} if has_next else {}
    return [call.url_of(name) for name in page], more


async def get_queue_attributes(call: SqsCall) -> Reply:
    target = await call.queue()
    wanted = call.params.get("AttributeNames", list[str])
    for name in wanted:
        if name not in _READABLE or (name in _FIFO_ONLY and not target.is_fifo):
            raise _unknown_attribute(name)
    created_at = target.described.created_at or target.described.now
    found = _attributes_of(call, target.name, target.settings) | {
        "QueueArn": call.arn_of(target.name),
        "CreatedTimestamp": str(created_at // SECOND),
        "LastModifiedTimestamp": str((target.stored.modified_at or created_at) // SECOND),
    }
    if not {"All", *_COUNTS}.isdisjoint(wanted):
        found |= zip(_COUNTS, map(str, await _count(target)), strict=True)
    chosen = {name: value for name, value in found.items() if "All" in wanted or name in wanted}
    return {"Attributes": chosen} if chosen else {}


async def _count(target: SqsQueue) -> tuple[int, int, int]:
    await run_async(queue_admin.delete_old(address_of(target.queue)))
    stats = await target.queue.aio.stats()
    blocked_and_delayed = 0
    if stats.blocked and (delay := number(target.settings, "DelaySeconds")):
        since = to_moment(target.described.now - delay * SECOND)
        recent = target.queue.aio.find("blocked", since=since)
        blocked_and_delayed = await recent.count(stats.blocked)
    return (
        stats.ready + stats.blocked - blocked_and_delayed,
        stats.running + stats.retrying + stats.held + stats.assigned,
        stats.scheduled + blocked_and_delayed,
    )


async def set_queue_attributes(call: SqsCall) -> None:
    target = await call.queue_to_change()
    if not (given := call.params.get("Attributes", dict[str, str])):
        raise missing("Attribute.Name")
    checked = await _checked_attributes(call, target.name, given)
    await target.revise(lambda current: _changes(current.settings, checked, current.now))


async def change_permission(call: SqsCall) -> Reply:
    await call.queue()
    raise unsupported("AddPermission and RemovePermission", _POLICY_ADVICE)


def _merged_tags(existing: dict[str, str], given: dict[str, str]) -> dict[str, str]:
    for key, value in given.items():
        if not 1 <= len(key) <= _LONGEST_KEY or len(value) > _LONGEST_VALUE:
            raise invalid(
                f"Tag {shown(key)} is invalid. A key has 1 to {_LONGEST_KEY} characters, "
                f"and a value at most {_LONGEST_VALUE}."
            )
        if not is_storable(key + value):
            raise invalid(f"Tag {shown(key)} holds a NUL or a lone surrogate.")
        if key.lower().startswith("aws:"):
            raise invalid(f"Tag {key} is invalid. The prefix aws: is reserved.")
    if given and len(existing | given) > _MOST_TAGS:
        raise invalid(f"Too many tags added for queue. The limit is {_MOST_TAGS}.")
    return existing | given


async def tag_queue(call: SqsCall) -> None:
    target = await call.queue_to_change()
    if not (given := call.params.get("Tags", dict[str, str])):
        raise missing("Tags")
    await target.revise(lambda current: {"tags": _merged_tags(current.settings.tags, given)})


async def untag_queue(call: SqsCall) -> None:
    target = await call.queue_to_change()
    if not (keys := set(call.params.get("TagKeys", list[str]))):
        raise invalid(f"Tag keys must be between 1 and {_LONGEST_KEY} characters in length.")
    await target.revise(
        lambda current: {"tags": {k: v for k, v in current.settings.tags.items() if k not in keys}}
    )


async def list_queue_tags(call: SqsCall) -> Reply:
    found = (await call.queue()).settings.tags
    return {"Tags": found} if found else {}


def number(settings: Settings, name: str) -> int:
    return int(stored_in(settings).attributes.get(name, RANGES[name].default))


def _attributes_of(call: SqsCall, queue: str, settings: Settings) -> dict[str, str]:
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
        found["RedrivePolicy"] = _redrive_policy(call, settings.dead_letter, settings.max_attempts)
    found |= stored_in(settings).attributes
    if call.access.token.is_limited and "sourceQueueArns" in found.get("RedriveAllowPolicy", ""):
        policy = json.loads(found["RedriveAllowPolicy"])
        parts = [arn.rpartition(":") for arn in policy["sourceQueueArns"]]
        policy["sourceQueueArns"] = [f"{head}:{call.access.name(name)}" for head, _, name in parts]
        found["RedriveAllowPolicy"] = _write(policy)
    return found


async def _checked_attributes(
    call: SqsCall, queue: str, given: Mapping[str, str]
) -> dict[str, str]:
    """The attributes spelled as `_attributes_of` spells them. An empty value unsets a policy."""
    checked = {}
    for name, value in given.items():
        if name == "RedrivePolicy":
            checked[name] = value and await _check_redrive_policy(call, queue, value)
        elif name == "RedriveAllowPolicy":
            checked[name] = value and _check_allow_policy(value)
        else:
            checked[name] = _check_plain(queue, name, value)
    return checked


def _changes(settings: Settings, checked: Mapping[str, str], now: int) -> dict[str, Any]:
    own = dict(checked)
    changed: dict[str, Any] = {}
    if retention := own.pop("MessageRetentionPeriod", None):
        changed["max_age"] = float(retention)
    if (policy := own.pop("RedrivePolicy", None)) is not None and (policy or settings.dead_letter):
        fields = json.loads(policy or "{}")
        changed["dead_letter"] = fields["deadLetterTargetArn"].split(":", 5)[5] if fields else None
        changed["max_attempts"] = fields.get("maxReceiveCount", UNLIMITED)
    kept = {name: value for name, value in (stored_in(settings).attributes | own).items() if value}
    scope = kept.get("DeduplicationScope", "queue")
    if kept.get("FifoThroughputLimit") == "perMessageGroupId" and scope == "queue":
        reason = " Reason: perMessageGroupId needs the DeduplicationScope messageGroup."
        raise _invalid("FifoThroughputLimit", reason)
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
    if name not in _FIFO_ONLY or not is_fifo(queue):
        raise _unknown_attribute(name)
    spelled = value.lower() if value.lower() in ("true", "false") else value
    if name == "FifoQueue" and spelled != "true":
        raise _invalid(name, " Reason: Modifying queue type is not supported.")
    if name != "FifoQueue" and spelled not in _FIFO_CHOICES[name]:
        raise _invalid(name)
    return spelled


def _invalid(name: str, reason: str = "") -> SqsError:
    return SqsError("InvalidAttributeValue", f"Invalid value for the parameter {name}.{reason}")


def _redrive_policy(call: SqsCall, dead_letter: str, max_attempts: int) -> str:
    arn = call.arn_of(dead_letter)
    return _write({"deadLetterTargetArn": arn, "maxReceiveCount": max_attempts})


async def _check_redrive_policy(call: SqsCall, queue: str, text: str) -> str:
    refused = partial(invalid_value, "RedrivePolicy", text)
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
    allowed = json.loads(target.stored.attributes.get("RedriveAllowPolicy", "{}"))
    is_listed = (call.account_id, queue) in map(split_arn, allowed.get("sourceQueueArns", []))
    if allowed.get("redrivePermission", "allowAll") != "allowAll" and not is_listed:
        raise refused(f"Queue {target.name} does not allow this queue in its RedriveAllowPolicy.")
    return _redrive_policy(call, target.name, int(count))


def _check_allow_policy(text: str) -> str:
    refused = partial(invalid_value, "RedriveAllowPolicy", text)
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


def _unknown_attribute(name: str) -> SqsError:
    return SqsError("InvalidAttributeName", f"Unknown Attribute {shown(name)}.")
