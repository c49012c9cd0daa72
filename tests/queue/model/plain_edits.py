"""What each edit should do to one message."""

from tests.queue.model.plain import LATER, TABLE, children_first
from tests.queue.model.plain_claims import count_lapse


def edit_all(model, messages, name, argument):
    """Returns how many changed. Lapsed leases are counted first, as a claim would count them."""
    messages = children_first(messages)
    for message in [m for m in messages if m.lapsed and name not in ("requeue", "delete")]:
        gives_up = count_lapse(model, message)
        if name != "cancel" and (gives_up or message.cancel_requested):
            model.end(message, "cancelled" if message.cancel_requested else "dead")
            messages.remove(message)
    return sum(_edit(model, message, name, argument) for message in messages)


def _edit(model, message, name, argument):
    """Returns whether the message changed."""
    state = model.state(message)
    if name == "cancel" and state == "running":
        changed, message.cancel_requested = not message.cancel_requested, True
        return changed
    if state == "running" or not _applies(model, message, name, argument):
        return False
    match name:
        case "requeue":
            model.requeue(message)
        case "delete":
            model.delete(message)
        case "patch":
            message.n = argument["n"]
            if message.queue == TABLE:
                model.rows[message.id] = message.n
        case "reschedule":
            message.due = model.now + LATER * bool(argument)
        case "prioritize":
            message.priority = argument
        case "hold":
            model.give(message, "hold")
        case "assign":
            model.give(message, argument)
        case "resume" | "unassign":
            model.put_back(message, message.due)
        case "cancel":
            model.end(message, "cancelled")
        case "move":
            model.move(message, argument, model.now if state == "assigned" else message.due)
            message.holder = "hold" if state == "held" else None
    return True


def _applies(model, message, name, argument):
    state = model.state(message)
    if name == "patch" and message.has_steps:
        return message.ended == "done"
    if message.ended:
        if name == "requeue":
            return not model.twin(message.queue, message)
        return name in ("delete", "patch")
    return {
        "requeue": False,
        "reschedule": state != "assigned",
        "hold": state not in ("assigned", "held") and not message.behind,
        "resume": state == "held",
        "unassign": state == "assigned",
        "assign": not (message.behind or model.follows(message)),
        "move": name == "move" and not model.twin(argument, message),
    }.get(name, True)
