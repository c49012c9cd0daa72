"""The tests of a tenant's boundary, with a server in place of the database."""

# ruff: noqa: F401

import pytest

from tests.tenants.test_boundary import (
    test_a_keyed_job_sends_one_successor_however_often_it_is_tried,
    test_none_selects_the_messages_that_have_none,
    test_what_a_job_sends_has_its_tenant_unless_the_send_says_otherwise,
)

pytestmark = pytest.mark.databases("sqlite")
