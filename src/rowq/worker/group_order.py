"""Keeps a run of a group in order within one job.

When a member of a run comes back, the store returns the later ones with it. A batch that fails is
called again in parts, so those must also be kept out of the calls that are still to come.
"""

from collections.abc import Iterable

from rowq.model.outcome import RETURNING, Outcome
from rowq.worker.attempt import Attempt
from rowq.worker.job import Job


def release_behind_returned_members(job: Job, outcomes: Iterable[Outcome]) -> list[Outcome]:
    """Take those messages out of the job's next call, and return their outcomes."""
    returned = {outcome.id for outcome in outcomes if outcome.action in RETURNING}
    broken: set[str | None] = set()
    behind: set[Attempt] = set()
    for attempt in job.attempts:  # Each run is in its order.
        if (group := attempt.row.group_key) in broken:
            behind.add(attempt)
        elif group is not None and (attempt.id in returned or attempt.own_action in RETURNING):
            broken.add(group)
    releases = [attempt.outcome("release") for attempt in job.in_call if attempt in behind]
    job.in_call = [attempt for attempt in job.in_call if attempt not in behind]
    return releases
