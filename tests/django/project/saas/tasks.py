"""A project with a schema for each customer, by django-tenants."""

import json

from django.core.management import call_command
from django.db import connection
from django_tenants.utils import schema_context

import rowq
import rowq.testing
from rowq.django import broker
from saas.models import Secret

jobs = broker.queue("jobs")


def _read():
    if tenant := rowq.current_delivery().tenant:
        connection.set_schema(tenant)  # And it never goes back.
    return Secret.objects.get().text


@jobs.task(max_attempts=1)
def read():
    return _read()


@jobs.task(guarantee="exactly_once", max_attempts=1)
def read_once():
    return _read()


def in_tenants_schema(delivery):
    return schema_context(delivery.tenant or "public")


@jobs.task(guarantee="exactly_once", max_attempts=1)
def read_in_middleware():
    return Secret.objects.get().text


@jobs.task(max_attempts=1)
async def read_async():
    return (await Secret.objects.aget()).text


@jobs.task(guarantee="exactly_once", max_attempts=1)
async def read_async_once():
    return (await Secret.objects.aget()).text


def main():
    for schema in ("public", "acme", "zenith"):
        with connection.cursor() as cursor:
            cursor.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        call_command("migrate_schemas", schema_name=schema, run_syncdb=True, verbosity=0)
        with schema_context(schema):
            with connection.cursor() as cursor:
                cursor.execute(
                    f"CREATE TABLE IF NOT EXISTS {schema}.saas_secret (id serial, text text)"
                )
            Secret.objects.create(text=schema)
    found = []
    for task in (read, read_once, read_in_middleware, read_async, read_async_once):
        if task is read_in_middleware:
            broker.middleware(in_tenants_schema)
        with rowq.Worker(broker, concurrency=1):
            for tenant in ("acme", None, "zenith", None):
                with schema_context(tenant or "public"):
                    Secret.objects.get()  # So the send meets that schema's search path.
                    found.append(task.using(tenant=tenant).send().wait(60))
    tickets = [read_async.using(tenant=one).send() for one in ("acme", None, "zenith", None)]
    rowq.testing.drain(broker)
    found += [ticket.wait(0) for ticket in tickets]
    print(json.dumps(found))
