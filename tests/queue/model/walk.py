"""A seeded random walk over a machine's rules.

Hypothesis favours short, similar runs: a hundred of them called `Delivery.ack` twice.
"""

import inspect
from random import Random


def rule(weight, needs=None, **choices):
    """Each choice makes an argument from a Random. `needs` says whether the rule applies."""

    def mark(method):
        method.weight, method.needs, method.choices = weight, needs, choices
        return method

    return mark


def walk(machine, seed, steps):
    """A failure comes with the steps that led to it."""
    chance, taken = Random(seed), []
    rules = [one for _, one in inspect.getmembers(type(machine)) if getattr(one, "weight", 0)]
    # Some faults need a long run without a certain rule, or with much of another.
    weights = {one: one.weight * chance.choice([0, 1, 1, 1, 3]) for one in rules}

    def take(chosen):
        arguments = {name: choose(chance) for name, choose in chosen.choices.items()}
        taken.append(f"{chosen.__name__}(**{arguments})")
        chosen(machine, **arguments)
        machine.after_each_step()

    try:
        take(type(machine).begin)
        for _ in range(steps):
            possible = [one for one in rules if not one.needs or one.needs(machine)]
            take(*chance.choices(possible, [weights[one] for one in possible]))
        machine.end()
    except BaseException as error:
        error.add_note("\n".join([f"Seed {seed}:", *taken]))
        raise
