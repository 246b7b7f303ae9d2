"""CSV and TSV as people save them: the records of the clean file, or the line and the cause."""

import codecs
import csv
import gzip
import io
import random

import pytest

from millweir.formats.files.reading import BadFile, DateOrder, DecimalMark

CLEAN = """\
invoice,stock,description,quantity,when,price,customer
536365,85123A,White heart,6,2010-12-13 08:26:00,2.55,007
536366,71053,"Lantern, metal",1200,2010-12-01 18:28:00,1339.5,17850
C536367,84406B,"Café ""crème"" €",-8,2011-01-25 09:00:00,0.75,
"""
GERMAN = """\
invoice;stock;description;quantity;when;price;customer
536365;85123A;White heart;6;13.12.2010 08:26;2,55;007
536366;71053;Lantern, metal;1.200;01.12.2010 18:28;1.339,5;17850
C536367;84406B;"Café ""crème"" €";-8;25.01.2011 09:00;0,75;
"""
NAMES = CLEAN.partition("\n")[0].split(",")
EXPECTED = [
    dict(zip(NAMES, row, strict=True))
    for row in [
        ("536365", "85123A", "White heart", 6, "2010-12-13T08:26:00", 2.55, "007"),
        ("536366", "71053", "Lantern, metal", 1200, "2010-12-01T18:28:00", 1339.5, "17850"),
        ("C536367", "84406B", 'Café "crème" €', -8, "2011-01-25T09:00:00", 0.75, None),
    ]
]
TIMES = [1292228760000, 1291228080000, 1295946000000]


def written(delimiter=",", quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    rows = csv.reader(io.StringIO(CLEAN))
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(rows)
    return text.getvalue()


SAVED = {
    "clean": CLEAN,
    "bom": codecs.BOM_UTF8 + CLEAN.encode(),
    "bom before a quote": codecs.BOM_UTF8 + written(quoting=csv.QUOTE_ALL).encode(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "utf-16": written("\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "utf-16 with no mark": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "tabs": written("\t"),
    "bars": written("|"),
    "semicolons": written(";"),
    "decimal commas": GERMAN,
    "excel's hint": "sep=;\n" + GERMAN,
    "spaces after commas": written("\t", csv.QUOTE_ALL).replace("\t", ", "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,,\n  \n"),
    "a title": "Orders, December 2010\n\n" + CLEAN,
    "a padded title": "Orders,,,,,,\nExported,2011-02-01,,,,,\n,,,,,,\n" + CLEAN,
    "an empty last column": CLEAN.replace("\n", ",\n"),
    "a minus sign": CLEAN.replace("-8", "\u22128"),
    "thousands": CLEAN.replace("1339.5", '"1,339.5"').replace(",1200", ',"1,200"'),
    "gzip": gzip.compress(CLEAN.encode()),
    "all at once": ("Umsätze;;\n\n" + GERMAN + ";;;;;;\n").replace("\n", "\r\n").encode("cp1252"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_saved_table_gives_the_clean_records(read, way):
    found = read(SAVED[way], key_field="customer", timestamp_field="when")
    assert found.objects == EXPECTED
    assert found.values == read(CLEAN).values
    assert (found.keys, found.timestamps) == ([b"007", b"17850", None], TIMES)


def column(read, cells, delimiter=",", **options):
    found = read(
        f"n{delimiter}x\n" + "".join(f'1{delimiter}"{cell}"\n' for cell in cells), **options
    )
    return [row["x"] for row in found.objects]


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12"],
        ["12", "85123A"],
        ["12E34", "5"],
        ["1234567890123456789", "1"],
        ["+441234567", "+331234567"],
        ["1.2.10", "1.2.11"],
        ["10.100.200.100", "10.100.200.101"],
        ["=1+1", "NA", " padded "],
        ["tab\there", "line\nbreak", "back\\slash", "\x1b"],
    ],
)
def test_ids_and_text_stay_as_written(read, cells):
    assert column(read, cells) == cells


def test_an_id_far_down_keeps_its_whole_column_text(read):
    cells = [*map(str, range(200_000)), "85123A"]
    assert column(read, cells) == cells


def test_numbers_and_truths_are_typed_and_what_is_missing_is_null(read):
    assert column(read, ["1", "", "N/A", "-.5", "1.5e-3"]) == [1, None, None, -0.5, 0.0015]
    assert column(read, ["1", "2", "#DIV/0!"]) == [1, 2, "#DIV/0!"]
    assert column(read, ["TRUE", "false"]) == [True, False]
    assert column(read, ["12", "13"], text_columns=["x"]) == ["12", "13"]
    assert read("a,b\n1,0.10\n").values == [b'{"a":1,"b":0.10}']


@pytest.mark.parametrize("cell", ["(8)", "8-", "$8", "8,50 €", "8%", "about 8", "\uff18"])
def test_an_amount_that_is_no_plain_number_is_pointed_out(read, cell):
    found = read(f'id,price\na,1.5\nb,2.5\nc,"{cell}"\n')
    assert [row["price"] for row in found.objects] == ["1.5", "2.5", cell]
    assert found.notes == [
        f"in 'price', {cell!r} on line 4 is no plain number, so the column stays text"
    ]


def test_only_what_is_skipped_or_odd_is_remarked_on(read):
    assert read(CLEAN).notes == []
    assert "line 3 as the header" in read(SAVED["a title"]).notes[0]
    assert "line 5 looks like a row of totals" in read(CLEAN + "Total,,,1198,,,\n").notes[0]


@pytest.mark.parametrize(
    ("spelling", "iso"),
    [
        ("2011-01-25", "2011-01-25"),
        ("2011/1/25", "2011-01-25"),
        ("25.01.2011", "2011-01-25"),
        ("25.01.11", "2011-01-25"),
        ("25/01/2011", "2011-01-25"),
        ("1/25/11", "2011-01-25"),
        ("25-Jan-11", "2011-01-25"),
        ("25th January 2011", "2011-01-25"),
        ("Tuesday, January 25, 2011", "2011-01-25"),
        ("1/25/2011 9:05", "2011-01-25T09:05:00"),
        ("1/25/2011 12:05:07 AM", "2011-01-25T00:05:07"),
        ("Jan 25, 2011 12:05 pm", "2011-01-25T12:05:00"),
        ("2011-01-25 21:05:07.250", "2011-01-25T21:05:07.25"),
        ("2011-01-25T09:05:07+0100", "2011-01-25T09:05:07+01:00"),
        ("Tue, 25 Jan 2011 09:05:07 GMT", "2011-01-25T09:05:07Z"),
        ("2011-02-30", "2011-02-30"),
    ],
)
def test_a_date_becomes_iso_8601(read, spelling, iso):
    assert column(read, [spelling]) == [iso]


@pytest.mark.parametrize(
    "spelling",
    [
        "2011-01-25",
        "2011-01-25T01:00:00+01:00",
        "20110125",
        "20110125000000",
        "20110125T000000Z",
        "1295913600",
        "1295913600.0",
        "1295913600000",
        "1295913600000000",
        "1295913600000000000",
    ],
)
def test_a_timestamp_is_a_date_or_a_count_since_1970(read, spelling):
    assert read(f"id,at\na,{spelling}\n", timestamp_field="at").timestamps == [1295913600000]


def test_a_doubt_is_settled_by_another_cell_or_an_option(read):
    assert column(read, ["01/02/2011", "13/02/2011"])[0] == "2011-02-01"
    assert column(read, ["01/02/2011", "02/13/2011"])[0] == "2011-01-02"
    assert column(read, ["01/02/2011"], date_order=DateOrder.MONTH_FIRST) == ["2011-01-02"]
    assert column(read, ["1.234", "2,5"], ";") == [1234, 2.5]
    assert column(read, ["1.234"], ";", decimal=DecimalMark.POINT) == [1.234]
    assert read("2010,2011\n1,2\n", header_line=1).objects == [{"2010": 1, "2011": 2}]
    assert read("a,b\nж,1\n".encode("cp1251"), encoding="cp1251").objects == [{"a": "ж", "b": 1}]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b\nx,01/02/2011\n", {}, "'01/02/2011' on line 2 .* --date-order"),
        ("a,b\nx,13/02/2011\n\ny,02/13/2011\n", {}, "line 2 has the day first .* line 4"),
        ("a;b\nx;5\ny;1.234\n", {}, "'1.234' on line 3 .* --decimal"),
        ("a,b\n1,2\n3\n4,5\n", {}, "line 3 has 1 cells, and the header 2"),
        ('a,b\n1,"x\ny"\n2,3\n3,4,5\n', {}, "line 5 has 3 cells"),
        ('a,b\n1,"open\n2,3\n', {}, "line 2 is never closed"),
        ('a,b\n1,"x"y\n', {}, "quotes on line 2"),
        ("a,a\n1,2\n", {}, "2 columns named 'a'"),
        ("1.5,2\n3.5,4\n", {}, "line 1 looks like data"),
        ("a,b\né,1\n".encode() + "é,2\n".encode("cp1252"), {}, "line 3 is not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16")[:-1], {}, "line 2 is not valid utf-16"),
        ("a,b\n1,2\n", {"encoding": "klingon"}, "no text encoding"),
        ("Id,b\n1,2\n", {"key_field": "id"}, "did you mean 'Id'"),
        ("a,b\nx,2011-01-25\ny,\n", {"timestamp_field": "b"}, "line 3.* is empty"),
        ("a,b\nx,2011-02-30\n", {"timestamp_field": "b"}, "line 2.* not a time"),
        ("a,b\nx,1960-01-01\n", {"timestamp_field": "b"}, "line 2.* 1970"),
        ("a,b\nx,\n", {"timestamp_field": "b"}, "line 2.* is empty"),
        ("a,b\nx,40525.35\n", {"timestamp_field": "b"}, "line 2.* count of days"),
        (b"PK\x03\x04workbook", {}, "workbook"),
        (gzip.compress(CLEAN.encode())[:-9], {}, "gzip stream is damaged"),
    ],
)
def test_what_cannot_be_read_is_named(read, content, options, message):
    with pytest.raises(BadFile, match=message):
        read(content, **options)


@pytest.mark.parametrize("content", ["", "\n\n", "a,b\n", codecs.BOM_UTF8])
def test_a_table_with_no_rows_gives_no_records(read, content):
    assert read(content).values == []


@pytest.mark.parametrize("way", SAVED)
def test_it_does_not_matter_where_a_file_is_cut(read, small_pieces, way):
    assert read(SAVED[way]).objects == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_any_text_that_a_csv_writer_saves_comes_back(read, small_pieces, encoding):
    chance = random.Random(encoding)

    def cell():
        return "x" + "".join(chance.choices('ab ,;"\n\\é', k=chance.randrange(8)))

    rows = [{"one": cell(), "two": cell()} for _ in range(40)]
    text = io.StringIO()
    writer = csv.DictWriter(text, ["one", "two"])
    writer.writeheader()
    writer.writerows(rows)
    assert read(text.getvalue().encode(encoding)).objects == rows
