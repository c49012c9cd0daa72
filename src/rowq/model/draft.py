"""A message that is yet to be sent: its options, and their checked form."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, Generic, Literal, TypedDict, TypeVar

import msgspec

from rowq.model.errors import InvalidInput
from rowq.model.limits import (
    brief,
    check_key,
    check_max_attempts,
    check_name,
    check_priority,
    name_of,
)
from rowq.model.payload import encode_json, encode_payload
from rowq.model.time import Duration, moment_to_micros, to_micros
from rowq.model.workflows import NEW

R = TypeVar("R", covariant=True)
OnDuplicate = Literal["ignore", "replace"]

ATTACHED_PREFIX = "table:"


class Prepared(msgspec.Struct, array_like=True, gc=False):
    """A checked draft, in the terms of the table. Times are microseconds.

    Spark stages these as arrays, so a new field goes last.
    """

    queue: str
    payload: str
    encoding: str = "json"
    kind: str | None = None
    headers: str | None = None
    dedupe_key: str | None = None
    group_key: str | None = None
    priority: int = 0
    max_attempts: int | None = None
    reply_to: str | None = None
    delay: int = 0
    at: int | None = None
    ttl: int | None = None
    replaces: bool = False
    holder: str | None = None
    key_window: int | None = None
    tenant: str | None = None
    parent_id: int | None = None
    follows: int | None = None  # The lease token of the job that sends it, if that has its key.
    workflow_state: str | None = None

    @property
    def size(self) -> int:
        return len(self.payload) + len(self.headers or "")


class Draft(msgspec.Struct, frozen=True):
    """A payload with its send options. With a `queue`, it can be sent only to that one.

    With no `tenant` it gets that of the job which sends it. With `tenant=None` it has none.

    With `key_window` the key belongs to the send and not to the message: it is taken for that long
    from now, whatever becomes of the message, which does not carry it.
    """

    payload: Any
    kind: str | None = None
    key: str | None = None
    on_duplicate: OnDuplicate = "ignore"
    delay: Duration | None = None
    at: datetime | None = None
    priority: int = 0
    group: str | None = None
    headers: Mapping[str, Any] | None = None
    max_attempts: int | None = None
    ttl: Duration | None = None
    reply_to: str | None = None
    queue: str | None = None
    key_window: Duration | None = None
    tenant: str | msgspec.UnsetType | None = msgspec.UNSET


class TaskDraft(Draft, Generic[R], frozen=True):
    """A call of a task whose result is an `R`."""

    result_type: Callable[[], Any] = lambda: Any
    is_workflow: bool = False


class Successor(TaskDraft[Any], frozen=True):
    """What a remote job sends under its own key. See `Prepared.follows`."""

    follows: int | None = None


class SendOptions(TypedDict, total=False):
    """Draft's options as keywords, for type checkers."""

    kind: str | None
    key: str | None
    key_window: Duration | None
    on_duplicate: OnDuplicate
    delay: Duration | None
    at: datetime | None
    priority: int
    group: str | None
    headers: Mapping[str, Any] | None
    max_attempts: int | None
    ttl: Duration | None
    reply_to: str | None
    tenant: str | None


def to_draft(item: object, options: SendOptions) -> Draft:
    if unknown := options.keys() - SendOptions.__optional_keys__:
        known = ", ".join(SendOptions.__annotations__)
        raise InvalidInput(f"Unknown send option {brief(min(unknown))}. The options are {known}.")
    if isinstance(item, Draft):
        return msgspec.structs.replace(item, **options)
    return Draft(item, **options)


def check_destination(queue: object, what: str = "The queue's name") -> str:
    """A queue that messages can be put into; an attached table's rows are the user's own."""
    name = check_name(name_of(queue), what)
    if name.startswith(ATTACHED_PREFIX):
        raise InvalidInput(f"{brief(name)} is an attached table: insert a row and enqueue it.")
    return name


def prepare(item: object, queue: str) -> Prepared:
    """Check a payload or a Draft, and encode it for `queue`."""
    if not isinstance(item, Draft):
        return Prepared(queue, *encode_payload(item))
    if item.queue not in (None, queue):
        raise InvalidInput(
            f"This draft is for the queue {brief(item.queue)}, and no worker would look for it in "
            f"{brief(queue)}. If one there does, send rowq.Draft(draft.payload, kind=draft.kind)."
        )
    prepared = Prepared(queue, *encode_payload(item.payload))
    prepared.priority = check_priority(item.priority)
    if item.kind is not None:
        prepared.kind = check_name(item.kind, "kind")
    if item.group is not None:
        prepared.group_key = check_key(item.group, "group")
    if item.tenant is not None and item.tenant is not msgspec.UNSET:
        prepared.tenant = check_name(item.tenant, "tenant")
    if item.headers is not None:
        prepared.headers = _encode_headers(item.headers)
    if item.max_attempts is not None:
        prepared.max_attempts = check_max_attempts(item.max_attempts)
    if item.reply_to is not None:
        prepared.reply_to = check_destination(item.reply_to, "reply_to")
    if isinstance(item, TaskDraft) and item.is_workflow:
        prepared.workflow_state = NEW
    _prepare_key(item, prepared)
    _prepare_times(item, prepared)
    return prepared


def _prepare_key(draft: Draft, prepared: Prepared) -> None:
    if draft.key is not None:
        prepared.dedupe_key = check_key(draft.key, "key")
    if draft.on_duplicate not in ("ignore", "replace"):
        given = brief(draft.on_duplicate)
        raise InvalidInput(f"on_duplicate must be 'ignore' or 'replace', not {given}.")
    prepared.replaces = draft.on_duplicate == "replace"
    if prepared.replaces and draft.key is None:
        raise InvalidInput("on_duplicate='replace' needs a key that says what to replace.")
    if draft.key_window is not None:
        if draft.key is None or prepared.replaces:
            raise InvalidInput("key_window needs a key, and cannot go with on_duplicate='replace'.")
        prepared.key_window = to_micros(draft.key_window, "key_window", positive=True)
    elif isinstance(draft, Successor):
        prepared.follows = draft.follows


def _prepare_times(draft: Draft, prepared: Prepared) -> None:
    if draft.delay is not None and draft.at is not None:
        raise InvalidInput("Give delay or at, not both.")
    if draft.delay is not None:
        prepared.delay = to_micros(draft.delay, "delay")
    if draft.at is not None:
        prepared.at = moment_to_micros(draft.at, "at")
    if draft.ttl is not None:
        prepared.ttl = to_micros(draft.ttl, "ttl", positive=True)


def _encode_headers(headers: object) -> str | None:
    if not isinstance(headers, Mapping):
        raise InvalidInput(f"headers must be a dict, not {brief(headers)}.")
    return encode_json(dict(headers), "headers") if headers else None
