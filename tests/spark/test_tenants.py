"""Tenants in Spark's source, sink and commands."""

import json
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rowq
from tests.spark.driving import START, Query, read_table, write
from tests.support.staging import take_all
from tests.tenants.test_turns import send, tenants_of

on_spark = pytest.mark.spark
pytestmark = pytest.mark.databases("sqlite")


def counts(rows):
    return dict(Counter(row["tenant"] for row in rows))


@pytest.mark.databases("sqlite", "postgresql", "mysql", "mariadb")
def test_a_micro_batch_can_be_shared_in_turn_and_keeps_tenants_limits(url, queue):
    for tenant, count in (("flood", 12), ("limited", 3), ("paused", 1), ("quiet", 2)):
        send(queue, tenant, count)
    queue.tenant("limited").configure(max_running=1)
    queue.tenant("paused").pause()
    batches, _ = Query(url, queue="jobs", maxRowsPerTrigger=7, turns=True).drain()
    assert list(map(counts, batches)) == [
        {"flood": 4, "limited": 1, "quiet": 2},
        {"flood": 6, "limited": 1},
        {"flood": 2, "limited": 1},
    ]


def test_the_sink_sends_for_a_tenant_and_reads_filter_by_it(url, queue):
    write(url, pa.table({"payload": ["1", "2", "3"], "tenant": [7, None, 8]}), layout="messages")
    assert counts(read_table(url)) == {"7": 1, None: 1, "8": 1}
    assert counts(read_table(url, tenant=8)) == {"8": 1}
    query = Query(url, queue="jobs", tenant=7)
    assert list(map(counts, query.drain(START)[0])) == [{"7": 1}]
    assert counts(read_table(url, table="history")) == {"7": 1}
    with pytest.raises(rowq.InvalidInput, match="tenant"):
        Query(url, queue="jobs", tenant="x" * 129)


@on_spark
@pytest.mark.timeout(900)
def test_load_gives_tenants_and_run_filters_by_them(pipeline, broker, queue, tmp_path):
    records = [{"id": 1, "c": "a"}, {"id": 2, "c": "b"}]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "in.parquet")
    (tmp_path / "in.json").write_text(json.dumps(records))
    pipeline("load", "jobs", "in.parquet", "--tenant-field", "c")
    pipeline("load", "jobs", "in.json", "--tenant-field", "c", "--key-field", "id")
    pipeline("load", "jobs", "in.json", "--tenant", "z", "--again")
    assert "not both" in pipeline(
        "load", "jobs", "in.json", "--tenant", "z", "--tenant-field", "c", status=2
    )
    assert tenants_of(queue.find()) == list("ababzz")
    take_all(queue)
    backfill = ("run", "jobs", "--to", "queue:copy", "--checkpoint", "kept", "--from-history")
    pipeline(*backfill, "--tenant", "b", "--envelope")
    assert [(one.payload["id"], one.tenant) for one in broker.queue("copy").find()] == [
        (2, "b")
    ] * 2
