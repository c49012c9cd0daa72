"""A Django project's worker, whose every job makes one query with the ORM."""

from collections.abc import Iterator
from typing import Any

import django
from django.conf import settings
from django.core.management import call_command
from django.db import close_old_connections

import rowq
from bench.child import Figures
from bench.timing import QUEUE, Stopwatch
from bench.trials.tables import Tables
from bench.trials.working import work_while
from tests.django.managing import database_entry


def default_settings(url: str, count: int) -> Figures:
    _set_up(url, 0, "rowq.django")
    from rowq.django import broker

    return _drain(broker, url, count)


def kept_connections(url: str, count: int) -> Figures:
    """Each thread keeps its connection as a web server's does, and nothing is reset."""
    _set_up(url, None)
    with rowq.connect(url) as broker:

        @broker.middleware
        def like_a_request(_: object) -> Iterator[None]:
            close_old_connections()
            yield
            close_old_connections()

        return _drain(broker, url, count)


def _set_up(url: str, max_age: int | None, *apps: str) -> None:
    settings.configure(
        DATABASES={"default": {**database_entry(url), "CONN_MAX_AGE": max_age}},
        INSTALLED_APPS=["django.contrib.contenttypes", *apps],
        TIME_ZONE="UTC",
    )
    django.setup()
    call_command("migrate", verbosity=0)


def _drain(broker: rowq.Broker, url: str, count: int) -> Figures:
    from django.contrib.contenttypes.models import ContentType

    tables, watch = Tables(url), Stopwatch(count)
    tables.send(count)
    tables.settle_down()

    @broker.queue(QUEUE).handler
    def query(_: rowq.Delivery[Any]) -> None:
        watch.tick()
        ContentType.objects.get(model="contenttype")

    figures = work_while(broker, lambda: watch.finish(lambda: not tables.last_live_id()))
    tables.expect_done(count)
    return figures
