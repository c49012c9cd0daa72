"""What each edit should do to one message."""

from tests.queue.model.plain import LATER, TABLE, children_first
from tests.queue.model.plain_claims import count_lapse


def edit_all(model, messages, name, argument):
    """Returns how many changed. Lapsed leases are counted first, as a claim would count them."""
    if name == "requeue":  # It takes one state at a time.
        states = (None, "done", "dead", "cancelled")
        parts = {state: [m for m in messages if m.ended == state] for state in states}
        return sum(
            _edit_part(model, [m for m in part if m.ended == state], name, argument)
            for state, part in parts.items()
        )
    return _edit_part(model, messages, name, argument)


def _edit_part(model, messages, name, argument):
    messages = children_first(messages)
    messages = [m for m in messages if name != "requeue" or m.ended or m.died_in]
    for message in [m for m in messages if m.lapsed and name != "delete"]:
        gives_up = count_lapse(model, message)
        if name != "cancel" and (gives_up or message.cancel_requested):
            model.end(message, "cancelled" if message.cancel_requested else "dead")
            messages.remove(message)
    failed = [m for m in messages if name == "requeue" and model.state(m) != "running"]
    returning = [m for m in messages if name == "move" and m.died_in == argument]
    returning = [m for m in returning if model.state(m) != "running"]
    unwanted = [m for m in failed + returning if not model.readmit(m)]
    revived = [m for m in failed if not (m.ended or m.died_in)]  # Along with a child.
    others = [m for m in messages if m not in unwanted + revived]
    return len(revived) + sum(_edit(model, message, name, argument) for message in others)


def _edit(model, message, name, argument):
    """Returns whether the message changed."""
    state = model.state(message)
    if name == "cancel" and not message.ended and model.cleans_up(message):
        return not message.cancel_requested and model.ask_to_clean_up(message, True)
    if name == "cancel" and state == "running":
        changed, message.cancel_requested = not message.cancel_requested, True
        return changed
    if state == "running" or not _applies(model, message, name, argument):
        return False
    match name:
        case "requeue" if message.died_in:
            model.move(message, message.died_in, model.now)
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
            if step := _awaited_step(model, message):
                step.deadline = message.due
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
    if name == "requeue":
        return not model.twin(message.died_in, message)
    step = _awaited_step(model, message)
    return {
        "reschedule": state != "assigned" and (not step or step.kind == "sleep"),
        "hold": state not in ("assigned", "held") and not message.behind,
        "resume": state == "held",
        "unassign": state == "assigned",
        "assign": not (message.behind or model.follows(message)),
        "move": name == "move" and not model.twin(argument, message),
    }.get(name, True)


def _awaited_step(model, message):
    return message.plan and model.run_of(message).waits_for and model.waiting_step(message)
