"""The actions on whole queues and their tags."""

import base64
import re
from typing import Any

import msgspec

from rowq.client import queue_admin
from rowq.client.queue import address_of
from rowq.model.draft import ATTACHED_PREFIX
from rowq.model.flow import run_async
from rowq.model.limits import is_storable
from rowq.model.people import needs_sign_in
from rowq.model.settings import Description
from rowq.model.time import SECOND, to_moment
from rowq.server.problems import Forbidden
from rowq.server.sqs import attributes
from rowq.server.sqs.call import Reply, SqsCall, SqsQueue, is_fifo, stored_in, storing
from rowq.server.sqs.errors import (
    SqsError,
    invalid,
    missing,
    no_such_queue,
    shown,
    unknown_attribute,
    unsupported,
)

_STANDARD_NAME = re.compile(r"[\w-]{1,80}", re.ASCII)
_FIFO_NAME = re.compile(r"[\w-]{1,75}\.fifo", re.ASCII)
_COUNTS = (
    "ApproximateNumberOfMessages",
    "ApproximateNumberOfMessagesNotVisible",
    "ApproximateNumberOfMessagesDelayed",
)
_READABLE = {*attributes.SETTABLE, *attributes.FIFO_ONLY, *_COUNTS}
_READABLE |= {"All", "QueueArn", "CreatedTimestamp", "LastModifiedTimestamp"}
_LONGEST_PAGE = 1_000
_PURGE_SPACING = 60 * SECOND


async def create_queue(call: SqsCall) -> Reply:
    given = call.params.text_map("Attributes")
    name = _check_name(call.params.optional("QueueName", str), given.pop("FifoQueue", "false"))
    queue = call.access.queue(name)
    wanted = await attributes.check(call, name, given)
    new_tags = call.params.text_map("tags")

    def decide(current: Description | None) -> dict[str, Any]:
        if current is not None and stored_in(current.settings).modified_at is not None:
            _check_same("attribute", wanted, attributes.read(call, name, current.settings))
            _check_same("tag", new_tags, current.settings.tags)
            return {}
        if current is not None and current.settings.second_person and not call.access.token.name:
            raise Forbidden(needs_sign_in(name))
        # A queue that exists already gets only what is asked for: SQS's defaults drop messages.
        settings = attributes.NEW_QUEUE if current is None else current.settings
        changes = attributes.changes(settings, wanted, current.now if current else 0)
        changes["tags"] = merged_tags(settings.tags, new_tags)
        return msgspec.structs.asdict(settings) | changes

    await run_async(queue_admin.revise(address_of(queue), decide))
    return {"QueueUrl": call.url_of(name)}


def _check_name(name: str | None, fifo: str) -> str:
    if name is None:
        raise missing("QueueName")
    if fifo.lower() not in ("true", "false"):
        raise SqsError("InvalidAttributeValue", "Invalid value for the parameter FifoQueue.")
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


async def delete_queue(call: SqsCall) -> Reply:
    await (await call.queue_to_change()).queue.aio.delete()
    return {}


async def purge_queue(call: SqsCall) -> Reply:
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
    return {}


async def list_queues(call: SqsCall) -> Reply:
    prefix = call.params.optional("QueueNamePrefix", str) or ""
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
        token = call.params.optional("NextToken", str) or ""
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
    wanted = call.params.texts("AttributeNames")
    for name in wanted:
        if name not in _READABLE or (name in attributes.FIFO_ONLY and not target.is_fifo):
            raise unknown_attribute(name)
    created_at = target.described.created_at or target.described.now
    found = attributes.read(call, target.name, target.settings) | {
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
    if stats.blocked and (delay := attributes.number(target.settings, "DelaySeconds")):
        since = to_moment(target.described.now - delay * SECOND)
        recent = target.queue.aio.find("blocked", since=since)
        blocked_and_delayed = await recent.count(stats.blocked)
    return (
        stats.ready + stats.blocked - blocked_and_delayed,
        stats.running + stats.retrying + stats.held + stats.assigned,
        stats.scheduled + blocked_and_delayed,
    )


async def set_queue_attributes(call: SqsCall) -> Reply:
    target = await call.queue_to_change()
    if not (given := call.params.text_map("Attributes")):
        raise missing("Attribute.Name")
    checked = await attributes.check(call, target.name, given)
    await target.revise(lambda current: attributes.changes(current.settings, checked, current.now))
    return {}


async def change_permission(call: SqsCall) -> Reply:
    await call.queue()
    raise unsupported("AddPermission and RemovePermission", attributes.POLICY_ADVICE)


_MOST_TAGS = 50
_LONGEST_KEY = 128
_LONGEST_VALUE = 256


def merged_tags(existing: dict[str, str], given: dict[str, str]) -> dict[str, str]:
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


async def tag_queue(call: SqsCall) -> Reply:
    target = await call.queue_to_change()
    if not (given := call.params.text_map("Tags")):
        raise missing("Tags")
    await target.revise(lambda current: {"tags": merged_tags(current.settings.tags, given)})
    return {}


async def untag_queue(call: SqsCall) -> Reply:
    target = await call.queue_to_change()
    if not (keys := set(call.params.texts("TagKeys"))):
        raise invalid(f"Tag keys must be between 1 and {_LONGEST_KEY} characters in length.")
    await target.revise(
        lambda current: {"tags": {k: v for k, v in current.settings.tags.items() if k not in keys}}
    )
    return {}


async def list_queue_tags(call: SqsCall) -> Reply:
    found = (await call.queue()).settings.tags
    return {"Tags": found} if found else {}
