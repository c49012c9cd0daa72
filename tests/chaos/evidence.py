"""What a run leaves behind, read with nothing of rowq: logs, tables, Parquet and Delta."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.databases import autocommit

_QUERIES = {
    "live": "SELECT id, queue, payload, tenant, holder, attempts, crashes FROM rowq_messages",
    "history": (
        "SELECT id, queue, payload, tenant, state, result, last_error, crashes, finished_at"
        " FROM rowq_history ORDER BY history_id"
    ),
    "orders": "SELECT name FROM chaos_orders",
    "effects": "SELECT name, run FROM chaos_effects ORDER BY id",
    "mirrored": "SELECT id, note FROM chaos_mirrored",
}


@dataclass
class Evidence:
    records: list[dict]
    live: list[dict]
    history: list[dict]
    orders: list[dict]
    effects: list[dict]
    parquet: list[dict]
    lease: float  # In seconds: what the rules about time measure by.
    mirrored: list[dict] = field(default_factory=list)
    lake: list[dict] = field(default_factory=list)

    def events(self, event: str) -> list[dict]:
        return [record for record in self.records if record["event"] == event]


def gather(url: str, folder: Path, lease: float) -> Evidence:
    lines = [line for log in folder.glob("*.jsonl") for line in log.read_text().splitlines()]
    records = sorted(map(json.loads, lines), key=lambda record: record["at"])
    with autocommit(url) as conn:
        tables = {
            name: [_decoded(dict(row)) for row in conn.exec_driver_sql(query).mappings()]
            for name, query in _QUERIES.items()
        }
    # The server is about to go, and whoever studies a failure needs its rows.
    (folder / "tables.json").write_text(json.dumps(tables))
    tables["lake"] = _lake_rows(folder / "lake")
    return Evidence(records, parquet=_committed_rows(folder / "parquet"), lease=lease, **tables)


def _decoded(row: dict) -> dict:
    for column in ("payload", "result"):
        if isinstance(row.get(column), str):
            row[column] = json.loads(row[column])
    if "finished_at" in row:
        moment = datetime.fromisoformat(str(row["finished_at"]))
        row["finished_at"] = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return row


def _lake_rows(folder: Path) -> list[dict]:
    if not any(folder.glob("_delta_log/*.json")):
        return []
    from deltalake import DeltaTable

    return DeltaTable(folder).to_pyarrow_dataset().to_table().to_pylist()


def _committed_rows(folder: Path) -> list[dict]:
    """As Spark reads its file sink: a file that the sink's log does not name was never output."""
    logs = (folder / "_spark_metadata").glob("[0-9]*")
    entries = [json.loads(line) for log in logs for line in log.read_text().splitlines()[1:]]
    if not entries:
        return []
    import pyarrow.parquet

    paths = {urlsplit(entry["path"]).path for entry in entries}
    tables = [pyarrow.parquet.read_table(path, columns=["payload"]) for path in paths]
    return [_decoded(row) for table in tables for row in table.to_pylist()]
