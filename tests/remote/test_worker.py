"""The worker's own tests, with a server in place of its database."""

# ruff: noqa: F401

import pytest

from tests.worker.test_calling import (
    test_a_wait_inside_a_job_ends_with_that_jobs_timeout_or_cancel,
    test_middleware_sees_a_timeout_as_a_failure,
)
from tests.worker.test_corners import (
    test_a_handlers_own_retry_obeys_its_max_attempts,
    test_a_row_that_is_not_utf8_goes_dead_alone,
    test_the_halves_of_a_batch_get_fresh_payloads,
)
from tests.worker.test_guarantees import (
    test_at_most_once_is_settled_before_it_starts_and_never_runs_again,
)
from tests.worker.test_handlers import (
    test_a_failure_is_retried_and_kept_in_the_trail_with_its_traceback,
    test_a_result_that_cannot_be_encoded_is_not_run_again,
    test_a_timeout_fails_the_attempt_and_frees_the_slot,
    test_an_exception_with_nul_a_surrogate_and_megabytes_of_text_is_recorded,
    test_async_handlers_run_beside_sync_ones_and_share_the_concurrency,
    test_cancelling_a_running_job_reaches_its_handler,
    test_each_message_goes_to_its_most_specific_handler_and_others_stay_untouched,
    test_middleware_wraps_every_job_and_sees_its_error,
    test_results_that_together_exceed_a_packet_are_split,
    test_retry_fail_and_a_backoff_that_gives_up,
    test_task_arguments_are_checked_at_send_and_arrive_typed,
    test_watch_follows_progress_retries_and_the_end_from_another_broker,
)
from tests.worker.test_leases import (
    test_after_one_crash_a_message_joins_no_batch,
    test_after_two_crashes_a_message_runs_alone_in_its_process,
    test_one_locked_message_holds_up_no_other_renewal,
)
from tests.worker.test_lifecycle import (
    test_a_busy_queue_cannot_starve_another,
    test_a_cancel_during_shutdown_is_still_delivered,
    test_a_handler_that_lost_its_lease_is_told,
    test_a_higher_priority_overtakes_a_backlog_that_is_being_drained,
    test_a_host_whose_clock_is_a_year_out_changes_nothing,
    test_quick_jobs_are_claimed_in_large_batches,
    test_stop_lets_running_jobs_finish_and_renews_them_meanwhile,
    test_until_empty_waits_for_retries_and_groups_but_not_for_delayed_messages,
    test_when_the_grace_period_ends_unfinished_messages_are_released_at_once,
)
from tests.worker.test_prefetch import (
    prefetching,
    test_a_rate_holds_for_starts_when_a_claims_answer_is_slow,
    test_what_is_stopped_in_the_workers_process_does_not_start,
)
from tests.worker.test_settling import test_what_a_batch_has_acked_is_not_run_again_when_it_fails

pytestmark = pytest.mark.databases("postgresql")  # A test's own mark comes first.
