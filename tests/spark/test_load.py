"""`load` of files that are large enough to be cut into pieces."""

import json

import pytest

import rowq.spark
from rowq.files import read_records
from rowq.pipeline import staging
from tests.spark.driving import count, payloads

pytestmark = [pytest.mark.spark, pytest.mark.databases("sqlite"), pytest.mark.timeout(900)]

ROWS = 3_300
PAD = "x" * 1000


@pytest.fixture
def load(spark, url, tmp_path, monkeypatch):
    """Loads a file, and gives the number of parts that were published."""

    def call(name, content, **options):
        published, publish = [], staging.publish
        monkeypatch.setattr(staging, "publish", lambda *a: (published.extend(a[3]), publish(*a)))
        (tmp_path / name).write_bytes(content)
        rowq.spark.load(spark, "jobs", f"file:{tmp_path / name}", url=url, **options)
        return len(published)

    return call


@pytest.mark.databases("sqlite", "mariadb")
def test_json_lines_are_spread_over_tasks_and_keep_their_order(load, queue):
    records = [{"n": n, "pad": PAD} for n in range(ROWS)]
    assert load("in.jsonl", "\n".join(map(json.dumps, records)).encode()) == 3
    assert payloads(queue) == records


def test_csv_with_line_breaks_in_its_cells_gives_what_one_reader_gives(load, queue, tmp_path):
    rows = "".join(f'{n % 3_000},"{PAD}\r\nand, é, more"\r\n' for n in range(ROWS))
    assert load("in.csv", f"Title\r\n\r\nn,note\r\n{rows}".encode(), key_field="n") == 3
    whole = [record.payload for record in read_records(tmp_path / "in.csv")]
    assert payloads(queue) == whole[:3_000]


def test_a_cut_inside_a_cell_is_found_out_and_the_file_is_read_whole(load, queue, engine):
    cell = f"1,{PAD}\n" * 600
    text = "n,note\n" + "".join(f'{n},"{cell}"\n' for n in range(5))
    assert load("in.csv", text.encode()) == 1
    assert payloads(queue) == [{"n": str(n), "note": cell} for n in range(5)]
    assert count(engine, "rowq_staged") == 0


def test_a_mistake_in_a_later_piece_is_named_by_its_true_line(load, queue, engine):
    text = "n,note\n" + f"1,{PAD}\n" * ROWS + "many,\n2,\n"
    with pytest.raises(rowq.InvalidInput, match=f"Line {ROWS + 2}"):
        load("in.csv", text.encode(), schema="n INT")
    assert (payloads(queue), count(engine, "rowq_staged")) == ([], 0)
