"""A queue's tags."""

from rowq.model.limits import is_storable
from rowq.server.sqs.call import Call, Reply
from rowq.server.sqs.errors import invalid, missing, shown

_MOST_TAGS = 50
_LONGEST_KEY = 128
_LONGEST_VALUE = 256


def merged(existing: dict[str, str], given: dict[str, str]) -> dict[str, str]:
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


async def tag_queue(call: Call) -> Reply:
    target = await call.queue()
    if not (given := call.params.text_map("Tags")):
        raise missing("Tags")
    await target.revise(lambda current: {"tags": merged(current.settings.tags, given)})
    return {}


async def untag_queue(call: Call) -> Reply:
    target = await call.queue()
    if not (keys := set(call.params.texts("TagKeys"))):
        raise invalid(f"Tag keys must be between 1 and {_LONGEST_KEY} characters in length.")
    await target.revise(
        lambda current: {"tags": {k: v for k, v in current.settings.tags.items() if k not in keys}}
    )
    return {}


async def list_queue_tags(call: Call) -> Reply:
    found = (await call.queue()).settings.tags
    return {"Tags": found} if found else {}
