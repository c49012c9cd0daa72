"""Cases that the walk steers round, because what rowq does in them today is wrong.

To take one in, delete its test here and teach plain_workflows.py the right answer. Besides these,
no plan has steps in a `finally`, which a cancel or a ttl skips, and no plan changes in flight.
"""

from tests.queue.model.plain import FLOWS, LEASED


def skips_edit(model, message, name):
    return any(test(model, message, name) for test in _EDITS)


def _assigns_a_workflow(model, message, name):
    """The person could finish it with its steps skipped. So could a caller of `receive`."""
    return name == "assign" and message.plan and not message.ended


def _reschedules_a_wait(model, message, name):
    """It reports a change, and the wait is as long as before."""
    return name == "reschedule" and model.waiting_step(message)


def _revives_an_unwanted_child(model, message, name):
    """It runs although its workflow has ended, or gone on without it."""
    child = model.children.get(message)
    return child and _revives(model, message, name) and child.step.state != "waiting"


def _requeues_a_dead_letter(model, message, name):
    """It stays in the dead-letter queue, whose consumer then answers for it."""
    is_in_workflow = message.plan or message.parent
    return name == "requeue" and message.ended and is_in_workflow and message in model.dead_letters


def _reopens_a_step_with_a_doubtful_child(model, message, name):
    """A consumer's ack makes a dead letter a success, and a child that is stopping fails anew."""
    return _revives(model, message, name) and _has_a_doubtful_child(model, message)


_EDITS = (
    _assigns_a_workflow,
    _reschedules_a_wait,
    _revives_an_unwanted_child,
    _requeues_a_dead_letter,
    _reopens_a_step_with_a_doubtful_child,
)


def running_past_a_timeout(model):
    """Children beside which their workflow would go on, and might compensate for them."""
    steps = filter(None, map(model.waiting_step, model.live(FLOWS)))
    late = [child for step in steps if step.deadline <= model.now for child in step.unended()]
    return [child for child in late if child.holder in LEASED]


def _revives(model, message, name):
    if message.ended:
        return name == "requeue"
    return name == "move" and message in model.dead_letters


def _has_a_doubtful_child(model, message):
    step = model.last_step(message)
    return any(
        child.state == "live"
        or child.message in model.dead_letters
        or _has_a_doubtful_child(model, child.message)
        for child in (step.children if step and step.state != "done" else ())
        if child.state != "done"
    )
