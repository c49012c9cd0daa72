"""Two ways through a machine's rules: a seeded random walk, and a Hypothesis state machine.

Hypothesis shrinks a failure to the steps that matter. But it favours short, similar runs, so it is
the walk that gives every operation a turn.
"""

import inspect
from random import Random

from hypothesis import note, stateful, strategies


def rule(weight, needs=None, **choices):
    """Each choice makes an argument from a Random. `needs` says whether the rule applies."""

    def mark(method):
        method.weight, method.needs, method.choices = weight, needs, choices
        return method

    return mark


def walk(machine, seed, steps):
    """A failure comes with the steps that led to it."""
    chance, path = Random(seed), _Path(machine)
    # Some faults need a long run without a certain rule, or with much of another.
    weights = {one: weight * chance.choice([0, 1, 1, 1, 3]) for one, weight in path.rules.items()}
    try:
        path.take(type(machine).begin, chance)
        for _ in range(steps):
            path.take_any(weights, chance)
        machine.end()
    except BaseException as error:
        error.add_note("\n".join([f"Seed {seed}:", *path.taken]))
        raise


class StateMachine(stateful.RuleBasedStateMachine):
    def __init__(self, machine):
        super().__init__()
        self._machine, self._path = machine, _Path(machine)

    @stateful.initialize(seed=strategies.integers(0, 2**32))
    def begin(self, seed):
        self._path.take(type(self._machine).begin, Random(seed))

    @stateful.rule(seed=strategies.integers(0, 2**32))
    def step(self, seed):
        self._path.take_any(self._path.rules, Random(seed))

    def teardown(self):
        if self._path.taken:
            note("\n".join(self._path.taken))
            self._machine.end()


class _Path:
    def __init__(self, machine):
        members = inspect.getmembers(type(machine))
        self.rules = {one: one.weight for _, one in members if getattr(one, "weight", 0)}
        self._machine, self.taken = machine, []

    def take(self, chosen, chance):
        arguments = {name: choose(chance) for name, choose in chosen.choices.items()}
        self.taken.append(f"{chosen.__name__}(**{arguments})")
        chosen(self._machine, **arguments)
        self._machine.after_each_step()

    def take_any(self, weights, chance):
        possible = [one for one in weights if not one.needs or one.needs(self._machine)]
        self.take(*chance.choices(possible, [weights[one] for one in possible]), chance)
