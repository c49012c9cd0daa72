"""Every action, with the scopes of which a token needs one."""

from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from rowq.server.sqs import move_tasks, queues, receiving, sending, settling, tags
from rowq.server.sqs.call import Call, Reply
from rowq.server.tokens import Scope


class Action(NamedTuple):
    perform: Callable[[Call], Coroutine[Any, Any, Reply]]
    scopes: tuple[Scope, ...]


# Clients find their queue, and read its attributes, before they send or receive.
_ANY: tuple[Scope, ...] = ("send", "work", "read")

ACTIONS = {
    "SendMessage": Action(sending.send_message, ("send",)),
    "SendMessageBatch": Action(sending.send_message_batch, ("send",)),
    "ReceiveMessage": Action(receiving.receive_message, ("work",)),
    "DeleteMessage": Action(settling.delete_message, ("work",)),
    "DeleteMessageBatch": Action(settling.delete_message_batch, ("work",)),
    "ChangeMessageVisibility": Action(settling.change_message_visibility, ("work",)),
    "ChangeMessageVisibilityBatch": Action(settling.change_message_visibility_batch, ("work",)),
    "GetQueueUrl": Action(queues.get_queue_url, _ANY),
    "ListQueues": Action(queues.list_queues, _ANY),
    "GetQueueAttributes": Action(queues.get_queue_attributes, _ANY),
    "ListQueueTags": Action(tags.list_queue_tags, ("read",)),
    "ListDeadLetterSourceQueues": Action(queues.list_dead_letter_source_queues, ("read",)),
    "ListMessageMoveTasks": Action(move_tasks.list_message_move_tasks, ("read",)),
    "CreateQueue": Action(queues.create_queue, ("admin",)),
    "DeleteQueue": Action(queues.delete_queue, ("admin",)),
    "PurgeQueue": Action(queues.purge_queue, ("admin",)),
    "SetQueueAttributes": Action(queues.set_queue_attributes, ("admin",)),
    "TagQueue": Action(tags.tag_queue, ("admin",)),
    "UntagQueue": Action(tags.untag_queue, ("admin",)),
    "StartMessageMoveTask": Action(move_tasks.start_message_move_task, ("admin",)),
    "CancelMessageMoveTask": Action(move_tasks.cancel_message_move_task, ("admin",)),
    "AddPermission": Action(queues.change_permission, ("admin",)),
    "RemovePermission": Action(queues.change_permission, ("admin",)),
}
