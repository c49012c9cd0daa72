"""What the rules choose from: few values, so that they collide, and some twice, to weight them."""

import rowq
from tests.queue.model.plain import ASIDE, FLOWS, TABLE
from tests.queue.model.subject import WAYS

HOUR = 3600
OTHER = {"a": "b", "b": "a", FLOWS: ASIDE, ASIDE: FLOWS}
SETTINGS_OF_TABLES = {"max_attempts", "max_crashes", "max_running", "rate"}
FOR_PEOPLE = {
    **dict.fromkeys(("fail", "reply"), "ack"),
    **dict.fromkeys(("retry", "lapse", "renew"), "release"),
    **dict.fromkeys(("retry later", "crash"), "release later"),
    "progress": "move",
}


def one_of(*values):
    return lambda chance: chance.choice(values)


def list_of(choose, fewest, most):
    return lambda chance: [choose(chance) for _ in range(chance.randint(fewest, most))]


def pair_of(first, second):
    return lambda chance: (first(chance), second(chance))


def _options(chance, **choices):
    return {name: value for name, choose in choices.items() if (value := choose(chance))}


def _drafts(*key_options):
    """A payload's `n`, and send options."""
    choices = {
        "kind": one_of(None, None, None, "x"),
        "group": groups,
        "tenant": tenants,
        "priority": priorities,
        "delay": delays,
        "ttl": one_of(None, HOUR),
        "max_attempts": one_of(None, None, 1, 2),
    }

    def options(chance):
        return _options(chance, **choices) | chance.choice(key_options)

    return pair_of(numbers, options)


booleans = one_of(False, True)
ways = one_of("plainly", *WAYS)
own_queues = one_of("a", "a", "b")
queues = one_of("a", "a", "a", "b", TABLE)
numbers = one_of(0, 1, 2, 3)
picks = one_of(*range(60))
groups = one_of(None, None, "g", "g", "h")
tenants = one_of(None, None, "t", "t", "u")
priorities = one_of(0, 0, 0, -1, 1)
delays = one_of(0, 0, 0, 0, HOUR)

_KEYS = ({}, {}, {"key": "k"}, {"key": "K"}, *[{"key": "k", "on_duplicate": "replace"}] * 2)
drafts = _drafts(*_KEYS)
drafts_with_windows = _drafts(*_KEYS, {"key": "k", "key_window": HOUR})
batches = list_of(drafts, 2, 5)

limits = one_of(100, 100, 1, 2)
# A kind and a tenant, and the least `n`.
tests = pair_of(pair_of(one_of(*[None] * 5, "x"), one_of(*[None] * 7, "t")), one_of(0, 0, 0, 2))
actions = one_of(
    *("ack", "fail", "release", "release later", "retry", "retry later", "move"),
    *("lapse", "lapse", "crash", "renew", "progress", "reply"),
)
# What happens to a message just after its claim, and what its holder then does.
_events = one_of(*[""] * 8, "cancel", "cancel", "ttl", "lapse", "cancel ttl lapse", "lapse limit")
thens = list_of(pair_of(_events, pair_of(actions, ways)), 0, 4)

states = one_of("live", "live", "all", "finished", "ready", "blocked", "held")
edits = one_of(
    *[(name, None) for name in ("requeue", "cancel", "delete", "hold", "resume", "unassign")],
    *[("move", None)] * 2,
    *[("reschedule", 0), ("reschedule", HOUR), ("prioritize", 1)],
    *[("patch", {"n": 2}), ("assign", "bob")],
)

_SETTINGS = {
    "dead_letter": (True, True, None),
    "max_attempts": (1, 2),
    "max_crashes": (1, 2),
    "max_running": (1, 3, None),
    "rate": (rowq.Rate(4, HOUR), rowq.Rate(12, HOUR), None),
    "tenant_max_running": (1, 1, 2, None),
    "tenant_rate": (rowq.Rate(2, HOUR), rowq.Rate(6, HOUR), None),
    "history": (False, True),
    "retention": (0, None),
    "dedupe_window": (HOUR, HOUR, 0),
    "max_age": (0.0001, None),
}
settings = one_of(*({name: value} for name, values in _SETTINGS.items() for value in values))
tenant_changes = one_of(
    *[("pause", {}), ("pause", {"duration": HOUR}), ("resume", {}), ("resume", {})],
    *[("configure", {"max_running": most}) for most in (1, 3, None)],
    *[("configure", {"rate": rate}) for rate in (rowq.Rate(3, HOUR), None)],
)


def _child(chance, depth):
    """Its queue, its `n` and its send options."""
    if depth < 2 and chance.random() < 0.2:
        return [FLOWS, numbers(chance), {"kind": "follow", "plan": _plan(chance, depth + 1)}]
    options = _options(
        chance,
        group=one_of(None, None, None, "c"),
        tenant=one_of(None, None, None, "u"),
        ttl=one_of(None, None, HOUR),
        max_attempts=one_of(None, 1),
    )
    return [own_queues(chance), numbers(chance), options | {"kind": "child"}]


def _plan(chance, depth=0):
    """Each step's name, kind and options. With `catches`, the workflow outlives its failure."""
    plan = []
    for place in range(chance.randint(1, 2 if depth else 4)):
        kind = chance.choice(("run", "transaction", "sleep", *["call", "gather", "wait_for"] * 2))
        options = {"catches": booleans(chance)}
        if kind in ("run", "transaction"):
            options["trouble"] = chance.choice((None, "error", "fail"))
        else:
            endless = [None] * 3 * (kind != "sleep")
            options["timeout"] = chance.choice((0, HOUR, HOUR, HOUR, *endless))
        if kind in ("call", "gather"):
            count = 1 if kind == "call" else chance.choice((0, 2, 2, 2, 3))
            options["children"] = [_child(chance, depth) for _ in range(count)]
            options["return_exceptions"] = kind == "gather" and booleans(chance)
        plan.append([f"{kind} {place}", kind, options])
    return plan


def workflows(chance):
    options = _options(
        chance,
        group=one_of(None, None, None, "g"),
        tenant=tenants,
        priority=priorities,
        delay=one_of(*[0] * 7, HOUR),
        ttl=one_of(None, None, 1000 * HOUR),  # It does not pass with the hours.
        max_attempts=one_of(None, 1, 2),
    )
    options |= chance.choice(({}, {}, *_KEYS))
    return numbers(chance), options | {"kind": "follow", "plan": _plan(chance)}


workflow_settings = one_of(
    *({"dead_letter": value} for value in (True, True, None)),
    *({"history": value} for value in (False, True)),
    *({name: 1} for name in ("max_attempts", "max_running", "tenant_max_running")),
    *({"retention": 0}, {"dedupe_window": HOUR}, {"tenant_rate": rowq.Rate(6, HOUR)}),
)
workflow_edits = one_of(
    *[(name, None) for name in ("requeue", "requeue", "requeue", "cancel", "cancel", "move") * 2],
    *[(name, None) for name in ("delete", "delete", "hold", "resume", "resume")],
    *[("reschedule", 0), ("reschedule", HOUR), ("prioritize", 1), ("patch", {"n": 2})],
)
# No turn for the worker, a plain one, or one in which something befalls workflows as they run.
turns = one_of(None, None, *[""] * 4, *["signal"] * 3, "cancel")
# As `thens`, for the children of a step. Most of them end.
_fate = one_of(*["ack"] * 6, "fail", "fail", "retry", "move", "lapse", "renew")
fates = list_of(pair_of(one_of(*[""] * 12, "cancel", "ttl"), pair_of(_fate, ways)), 2, 3)
