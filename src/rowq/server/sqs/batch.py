"""What the batch actions share: rules for the whole request, and an outcome for each entry."""

import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from rowq.server.sqs.call import Reply
from rowq.server.sqs.errors import SqsError
from rowq.server.sqs.params import Params

T = TypeVar("T")

_MOST_ENTRIES = 10
_ID = re.compile(r"[\w-]{1,80}", re.ASCII)


class Batch:
    def __init__(self, params: Params, action: str) -> None:
        entries = params.structures("Entries")
        if not entries:
            raise SqsError(
                "EmptyBatchRequest",
                f"There should be at least one {action}RequestEntry in the request.",
            )
        if len(entries) > _MOST_ENTRIES:
            raise SqsError(
                "TooManyEntriesInBatchRequest",
                f"Maximum number of entries per request are {_MOST_ENTRIES}. "
                f"You have sent {len(entries)}.",
            )
        self._entries: dict[str, Params] = {}
        self._failed: list[Reply] = []
        for entry in entries:
            if not _ID.fullmatch(entry_id := entry.optional("Id", str) or ""):
                raise SqsError(
                    "InvalidBatchEntryId",
                    "A batch entry id can only contain alphanumeric characters, hyphens and "
                    "underscores. It can be at most 80 letters long.",
                )
            if entry_id in self._entries:
                raise SqsError("BatchEntryIdsNotDistinct", f"Id {entry_id} repeated.")
            self._entries[entry_id] = entry

    @property
    def entries(self) -> list[Params]:
        return list(self._entries.values())

    def read(self, read_entry: Callable[[Params], T]) -> dict[str, T]:
        """The entries that can be read, by id. The others have failed."""
        found = {}
        for entry_id, entry in self._entries.items():
            try:
                found[entry_id] = read_entry(entry)
            except SqsError as error:
                self._failed.append(error.as_batch_entry(entry_id))
        return found

    def reply(self, outcomes: Mapping[str, Reply | SqsError]) -> Reply:
        successful, failed = [], list(self._failed)
        for entry_id, outcome in outcomes.items():
            if isinstance(outcome, SqsError):
                failed.append(outcome.as_batch_entry(entry_id))
            else:
                successful.append({"Id": entry_id, **outcome})
        return {"Successful": successful, "Failed": failed}
