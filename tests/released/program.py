"""The application that the dumps belong to. It runs before a dump and after its loading."""

import datetime as dt

import rowq

CENTURY = dt.timedelta(days=36_500)


def _signal(steps, name):
    return steps.wait_for("paid")


def _children(steps, name):
    return steps.gather("parts", [rowq.Draft(n, queue=f"parts of {name}") for n in range(2)])


def _timeout(steps, name):
    try:
        return steps.wait_for("paid", timeout=5)
    except rowq.StepTimeout:
        return "timed out"


# What each workflow does between its first step and its last.
WAITS = {
    "signal": _signal,
    "signal or timeout": lambda steps, name: steps.wait_for("paid", timeout=CENTURY),
    "early signal": lambda steps, name: [steps.wait_for("paid"), steps.wait_for("delivered")],
    "woken": _signal,
    "ended": _signal,
    "sleep": lambda steps, name: steps.sleep("rest", CENTURY),
    "children": _children,
    "dead": _children,
}
SHORT_WAITS = {
    "overdue sleep": lambda steps, name: steps.sleep("rest", 5),
    "overdue timeout": _timeout,
}
# Only in the dump of 5bcb1b5, where a process of e3d718c did this to them.
DAMAGED = {f"{deed} by e3d718c": _children for deed in ("children ended", "requeued", "cancelled")}


def declare_workflows(broker, ran):
    """Each step that runs adds its workflow's name and its own to `ran`."""

    def flow(steps, name):
        steps.run("first", ran.append, (name, "first"))
        result = (WAITS | SHORT_WAITS | DAMAGED)[name](steps, name)
        steps.transaction("last", lambda conn: ran.append((name, "last")))
        return result

    return [broker.queue(queue).workflow(kind=queue)(flow) for queue in ("flows", "naps")]


def declare_schedules(broker, names):
    broker.queue("ticks").handler(lambda delivery: None)
    for name in names:
        broker.schedule(name, "0 0 1 1 *", name, tz="Europe/Berlin", queue="ticks")


def steps_of(broker, workflows):
    return {
        name: [
            [step.name, step.kind, step.state, step.result, step.error, str(step.deadline)]
            + [[child.id, child.queue, child.state, child.result] for child in step.children]
            for step in broker.ticket(id_).steps()
        ]
        for name, id_ in workflows.items()
    }
