import csv
import io

import pytest
from hypothesis import given, strategies as st

from rowq.files import read_records
from rowq.model.errors import InvalidInput
from tests.files.reading import payloads, records, refusal

ORDERS = [{"id": "00123", "item": "nut, big"}, {"id": "2", "item": "bolt"}]
CLEAN = 'id,item\n00123,"nut, big"\n2,bolt\n'


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "id;item\n00123;nut, big\n2;bolt",
        "id\titem\n00123\tnut, big\n2\tbolt\n",
        "id|item\n00123|nut, big\n2|bolt\n",
        "sep=;\nid;item\n00123;nut, big\n2;bolt\n",
        'id, item\n00123, "nut, big"\n2, bolt\n',
        'id,item,,\n00123,"nut, big",,\n,,,\n2,bolt,,\n',
        'id,item\n00123,"nut, big",\n2,bolt,\n\x1a',
        ',id,item\n,00123,"nut, big"\n,2,bolt\n',
        "Orders\n" + CLEAN,
        "Orders,\n,\n" + CLEAN,
        "# orders\n# by day\n# all shops\n# final\n" + CLEAN,
        "Orders, all shops\n\nid;item\n00123;nut, big\n2;bolt\n",
        'id,item\n00123,"nut, big"\n\ufeffid,item\n2,bolt\n',
    ],
)
def test_table_as_people_save_it_gives_the_clean_records(text):
    assert payloads(text) == ORDERS


def test_quoted_line_breaks_stay_in_the_cell_and_count_as_lines():
    assert records('a,b\r\nx,"one\r\n\r\ntwo"\r\n\r\ny,z\r\n') == [
        (2, {"a": "x", "b": "one\r\n\r\ntwo"}),
        (6, {"a": "y", "b": "z"}),
    ]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_each_line_ending_in_a_cell_is_kept_wherever_a_chunk_ends(ending):
    cell = "a\r\nb\nc\rd"
    text = f"id,note{ending}" + f'1,"{cell}"{ending}' * 20_000
    assert records(text) == [(2 + 4 * n, {"id": "1", "note": cell}) for n in range(20_000)]


def test_decimal_commas_do_not_pass_for_the_delimiter():
    assert payloads("a;b\n1,5;2,5\n3,5;4,5\n")[0] == {"a": "1,5", "b": "2,5"}


def test_unnamed_column_with_values_is_named_by_position():
    assert payloads("a,b,\nx,y,z\nu,v,w\n", header_line=1)[0] == {"a": "x", "b": "y", "_c2": "z"}


def test_years_can_name_columns():
    assert payloads("land,2023,2024\nPeru,1,2\n") == [{"land": "Peru", "2023": "1", "2024": "2"}]


@pytest.mark.parametrize(
    ("text", "line", "option", "last"),
    [
        ("a,b;c\nx,y;z\n", 1, {"delimiter": ";"}, {"a,b": "x,y", "c": "z"}),
        ("People\nname,city\nAnn,Rome\n", 1, {"header_line": 2}, {"name": "Ann", "city": "Rome"}),
        ("Sales, all\n\nid,n\n1,2\n", 1, {"header_line": 3}, {"id": "1", "n": "2"}),
        ("1,Ann\n2,Bob\n", 1, {"header_line": 0}, {"_c0": "2", "_c1": "Bob"}),
        ("a,b,\nx,y,z\nu,v,w\n", 1, {"header_line": 1}, {"a": "u", "b": "v", "_c2": "w"}),
        ("item,mass\n,kg\nnut,1\nbolt,2\n", 2, {"header_line": 1}, {"item": "bolt", "mass": "2"}),
        ("item,n\nnut,1\nTotal,1\n", 3, {"footer_rows": 1}, {"item": "nut", "n": "1"}),
        ("item,n\nnut,1\nTotal,1\n", 3, {"footer_rows": 0}, {"item": "Total", "n": "1"}),
        ("item,n\nnut,1\n(1 row)\n", 3, {"footer_rows": 1}, {"item": "nut", "n": "1"}),
    ],
)
def test_ambiguous_table_names_the_line_and_the_option_that_settles_it(text, line, option, last):
    message = refusal(text)
    assert message.startswith(f"Line {line}:")
    assert "--" + next(iter(option)).replace("_", "-") in message
    assert payloads(text, **option)[-1] == last


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("3,nut,big", "3 cells"),
        ("3", "1 cell "),
        ('3,"nut\n4,x', "never closed"),
        ('3,"a"b', "quote"),
    ],
)
def test_malformed_row_is_refused_with_its_line(row, cause):
    message = refusal(CLEAN + row)
    assert message.startswith("Line 4:")
    assert cause in message


@pytest.mark.parametrize(
    "titles",
    [
        ('"Heroes" live', "plain", "plain"),
        ('"Open', "plain", "plain"),
        ('"Open', "plain", '12"'),
        ('"', '"', "plain"),
    ],
)
@pytest.mark.parametrize("names", [("id", "title"), ("title", "id"), ("id", "title", "n")])
def test_stray_quote_among_tabs_is_refused_until_quoting_is_turned_off(titles, names):
    rows = [{name: title if name == "title" else "7" for name in names} for title in titles]
    text = "".join("\t".join(cells) + "\n" for cells in [names, *(row.values() for row in rows)])
    assert refusal(text).startswith("Line 2:")
    assert "--quote none" in refusal(text)
    assert payloads(text, quote="none") == rows


def test_quoted_line_break_among_tabs_needs_the_option_only_if_its_lines_could_be_rows():
    assert payloads('a\tb\nx\t"one\ntwo"\n') == [{"a": "x", "b": "one\ntwo"}]
    assert payloads('a\tb\nx\t"one\ny\ttwo"\n', quote='"') == [{"a": "x", "b": "one\ny\ttwo"}]


def test_another_character_can_be_the_quote():
    assert payloads("a,b\n'x, ''y'' z',\"z\n", quote="'") == [{"a": "x, 'y' z", "b": '"z'}]


def test_tsv_file_that_only_commas_would_cut_needs_the_delimiter(tmp_path):
    (path := tmp_path / "a.tsv").write_text("id,item\n1,nut\n")
    with pytest.raises(InvalidInput, match="--delimiter"):
        list(read_records(path))
    path.write_text("item\nnut, big\n")
    assert [record.payload for record in read_records(path)] == [{"item": "nut, big"}]


def test_repeated_column_name_is_refused():
    assert "2 columns are named 'a'" in refusal("a,b,a\nx,y,z\n")


def test_header_line_past_the_end_is_refused():
    assert "--header-line" in refusal(CLEAN, header_line=9)


def test_empty_file_and_lone_header_have_no_records():
    assert payloads("") == payloads("\n\n") == payloads("a,b\n") == []


def test_cell_may_be_as_large_as_a_payload_allows():
    assert payloads("a,b\n" + f"x,{'y' * 10**6}\n" * 10) == [{"a": "x", "b": "y" * 10**6}] * 10
    assert refusal(f"a,b\nx,y\nx,{'é' * 10**6}\n").startswith("Line 3: the record is over")


cells = st.text(st.sampled_from(',;\t|"\r\n ') | st.characters(codec="utf-8", min_codepoint=32))


@given(
    st.lists(st.tuples(st.integers(0).map(str), cells, cells), max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_whatever_a_csv_writer_wrote_is_read_back(rows, delimiter, quoting, encoding):
    header, text = ("id", "name", "note"), io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([header, *rows])
    expected = [dict(zip(header, row, strict=True)) for row in rows]
    # Only a cell with both a tab and a line break can look like rows with stray quotes.
    is_doubtful = delimiter == "\t" and any(
        "\t" in row and {"\r", "\n"} & set(row) for row in map("".join, rows)
    )
    assert (
        payloads(text.getvalue().encode(encoding), quote='"' if is_doubtful else None) == expected
    )
