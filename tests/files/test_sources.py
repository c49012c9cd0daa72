import codecs
import gzip
import io
import itertools
import tracemalloc

import pytest
from hypothesis import given, strategies as st

from rowq.files import ReadOptions, read_records
from rowq.files.source import CHUNK_BYTES
from rowq.model.errors import InvalidInput, TooLarge
from tests.files.reading import payloads, records, refusal

PEOPLE = [{"name": "José", "city": "Köln"}, {"name": "Zoë", "city": "“Rome” – 5 €"}]
TEXTS = {
    "csv": "name,city\nJosé,Köln\nZoë,“Rome” – 5 €\n",
    "jsonl": '{"name":"José","city":"Köln"}\n{"name":"Zoë","city":"“Rome” – 5 €"}\n',
    "json": '[\n{"name":"José","city":"Köln"},\n{"name":"Zoë","city":"“Rome” – 5 €"}\n]',
}
CENTRAL = ["Wałbrzych", "Michał", "Łukasz", "Gdańsk", "Dvořák", "Čech", "Zdeněk", "Babić", "Iaşi"]
WESTERN = "Søren Ève mère così où año São Þórður cœur Færø nº 5 m³ £bn ¿Qué? Größe Jõhvi"
SAVINGS = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be with a mark": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16-le without a mark": lambda text: text.encode("utf-16-le"),
    "utf-16-be without a mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
}


class Pipe(io.RawIOBase):
    """Cannot seek, and gives one piece a read."""

    def __init__(self, pieces):
        self._pieces = iter(pieces)

    def read(self, size):
        return next(self._pieces, b"")


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("saving", SAVINGS)
def test_every_way_of_saving_gives_the_same_records(kind, saving):
    assert payloads(SAVINGS[saving](TEXTS[kind])) == PEOPLE


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("A.CSV", "csv"),
        ("a.txt", "csv"),
        ("a.json", "jsonl"),
        ("a.JSONL", "json"),
        ("a.csv", "json"),
    ],
)
def test_content_counts_for_more_than_the_name(tmp_path, name, kind):
    (tmp_path / name).write_bytes(TEXTS[kind].encode())
    assert [record.payload for record in read_records(tmp_path / name)] == PEOPLE


def test_pipe_is_read_to_its_end_with_progress_and_left_open():
    data = gzip.compress(TEXTS["csv"].encode())
    pipe, seen = Pipe(bytes([byte]) for byte in data), []
    assert [record.payload for record in read_records(pipe, on_progress=seen.append)] == PEOPLE
    assert seen[-1] == len(data)
    assert not pipe.closed


def test_windows_1252_is_recognised_far_into_the_file():
    data = ("name\n" + "plain\n" * 40_000 + "José").encode("cp1252")
    assert records(data)[-1] == (40_002, {"name": "José"})


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        *[("Москва", "windows-1251"), ("東京都", "cp932"), ("Şişli", "windows-1254")],
        *((word, "windows-1250") for word in CENTRAL),
    ],
)
def test_other_code_pages_are_refused_with_a_line_as_it_would_read(word, encoding):
    data = f"city\nRome\n{word}\n".encode(encoding)
    assert refusal(data).startswith("Line 3:")
    assert f"--encoding {encoding} if it should read {word!r}" in refusal(data)
    assert payloads(data, encoding=encoding)[-1] == {"city": word}


@pytest.mark.parametrize("text", [WESTERN, *WESTERN.split(), "é", "BMW €"])
def test_western_letters_are_read_rightly_or_offered_in_the_refusal(text):
    assert payloads(f"text\n{text}") == [{"text": text}]
    try:
        assert payloads(f"text\n{text}".encode("cp1252")) == [{"text": text}]
    except InvalidInput as error:
        assert f"--encoding windows-1252 for {text!r}" in str(error)


def test_first_letter_past_ascii_may_straddle_two_chunks():
    text = "x" * (CHUNK_BYTES - len("name\n") - 1) + "é"
    assert payloads(f"name\n{text}\n") == [{"name": text}]


def test_a_byte_that_does_not_fit_the_encoding_is_refused_at_its_line():
    data = f"name\r\nJosé\r\n{'x' * 999}\r\n".encode() * 1100 + "José\r\n".encode("cp1252")
    assert refusal(data).startswith("Line 3301: byte 0xe9 is not valid utf-8.")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\x03\x04....", "workbook"),
        (gzip.compress(b"a,b\nx,y\n", mtime=0)[:-6], "cut short"),
        (b"<!DOCTYPE html>\n<p>Not found", "HTML"),
        (b"a,b\nx,y\x00\n", "Line 2: found a NUL"),
        (b'"a"\n"b"\n', "--format"),
    ],
)
def test_unreadable_content_is_refused_with_its_cause(content, cause):
    assert cause in refusal(content)


def test_missing_file_is_invalid_input(tmp_path):
    with pytest.raises(InvalidInput, match="No such file"):
        list(read_records(tmp_path / "absent.csv"))


@pytest.mark.parametrize(
    "option",
    [
        {"format": "xml"},
        {"encoding": "base64"},
        {"delimiter": "ab"},
        {"header_line": -1},
        {"schema": "id"},
        {"decimal": ";"},
        {"date_order": "ydm"},
        {"footer_rows": -1},
        {"quote": "''"},
        {"quote": ","},
    ],
)
def test_bad_option_is_refused_by_its_flag(option):
    with pytest.raises(InvalidInput, match="--" + next(iter(option)).replace("_", "-")):
        ReadOptions(**option)


@pytest.mark.parametrize(
    ("start", "filler"),
    [
        (b"a,b\n", b"x"),
        (b'a,b\nx,"', b"y\n"),
        (b"a,b\nx,y\n", b'"long cell\n",'),
        (b'{"a":"', b"x"),
        (b'[{"a":[', b'"some text",\n'),
    ],
)
def test_endless_record_is_refused(start, filler):
    endless = Pipe(itertools.chain([start], itertools.repeat(filler * 4096)))
    with pytest.raises(TooLarge, match="1 MiB"):
        list(read_records(endless))


@pytest.mark.parametrize(("start", "filler"), [(b'{"a":[', b"{},"), (b"a,b\n", b"ab,")])
def test_endless_record_of_tiny_values_is_refused_before_many_are_read(start, filler):
    endless, seen = Pipe(itertools.chain([start], itertools.repeat(filler * 4096))), []
    with pytest.raises(TooLarge, match="1 MiB"):
        list(read_records(endless, on_progress=seen.append))
    assert seen[-1] < 2.5 * 2**20


@pytest.mark.parametrize(
    ("start", "row"),
    [(b"a,b\n", b"x,%s\n"), (b"\n", b'{"a":"%s"}\n'), (b"[", b'{"a":"%s"},')],
)
def test_memory_stays_flat_on_an_endless_file(start, row):
    next(iter(read_records(Pipe([b"a,b\nx,y\n"]))))  # So that its imports are not counted.
    endless = Pipe(itertools.chain([start], itertools.repeat(row % (b"y" * 10_000))))
    tracemalloc.start()
    try:
        count = sum(1 for _ in itertools.islice(read_records(endless), 4_000))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 4_000
    assert peak < 12_000_000


@given(
    st.binary() | st.text('a1 ,;\t\n"[]{}:\\é\x1a\x1b\ufeff#.-').map(str.encode),
    st.sampled_from([{}, {"header_line": 0}, {"header_line": 2}, {"schema": "a INT"}]),
)
def test_any_bytes_give_records_in_order_or_a_printable_refusal(data, options):
    try:
        lines = [record.line for record in records(data, **options)]
    except InvalidInput as error:
        assert str(error).isprintable()
    else:
        assert lines == sorted(lines)
