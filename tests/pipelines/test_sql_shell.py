"""`millweir sql` without a query, on a real terminal and on a pipe; and its CSV."""

import csv
import io
import json
import os
import pty
import select
import subprocess
import sys
from contextlib import suppress

import duckdb
import pytest

from millweir.cli.sql_shell import HISTORY
from millweir.pipelines.sql.csv_text import csv_chunks, csv_header
from millweir.pipelines.sql.statements import split_statements
from tests.support.programs import millweir
from tests.support.spark import require_spark
from tests.support.spark_cluster import connect_server
from tests.support.waiting import wait_until

pytestmark = pytest.mark.spark
_WITH_THE_TERMINAL = (
    "import os, sys; os.login_tty(0); os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
)


class Terminal:
    def __init__(self, *arguments, **environment):
        self._ours, theirs = pty.openpty()
        self.process = subprocess.Popen(
            [sys.executable, "-c", _WITH_THE_TERMINAL, "-m", "millweir", "sql", *arguments],
            stdin=theirs,
            env=os.environ
            | {"TERM": "dumb", "COLUMNS": "500", "INPUTRC": os.devnull}
            | environment,
        )
        os.close(theirs)

    def type(self, keys, until="\nmillweir> "):
        """What is shown from now until that text."""
        shown = bytearray()

        def has_come():
            while select.select([self._ours], [], [], 0)[0]:
                shown.extend(os.read(self._ours, 65536))
            return until.encode() in shown

        os.write(self._ours, keys.encode())
        try:
            wait_until(has_come, repr(until), timeout=150)
        finally:
            print(shown.decode())
        return shown.decode().replace("\r", "")

    def close(self):
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        self.process.kill()
        os.close(self._ours)


def test_a_session_at_a_terminal(topics, tmp_path, request):
    require_spark()
    topic, history = topics.create(name=f"{topics.prefix}.orders"), tmp_path / "millweir" / HISTORY
    topics.send(topic, [{"quantity": 2}])
    history.parent.mkdir()
    history.touch(0o600)
    history.write_text(json.dumps("SELECT 6 *\n7 AS earlier;") + '\n"cut sho\n')
    terminal = Terminal("-b", topics.bootstrap, XDG_STATE_HOME=str(tmp_path))
    request.addfinalizer(terminal.close)
    terminal.type("")
    assert "earlier\n42\n" in terminal.type("\x10\n")  # Ctrl-P, which is the up arrow
    assert f"\n{topic} " in terminal.type("show tables;\n")
    assert "quantity    bigint" in terminal.type(f"DESCR\t {topic[:-2]}\t;\n")
    terminal.type("SELECT sum(quan\t) AS total, ';' AS text -- ;\n", "...> ")
    assert "total  text\n2      ;\n" in terminal.type(f"FROM `{topic}`;\n")
    assert "millweir: [UNRESOLVED_COLUMN" in terminal.type("SELECT nothing;\n")

    terminal.type("SELECT 'never run\n", "...> ")
    terminal.type("\x03")
    terminal.type("SELECT 1 AS first; SELECT max(hash(id)) FROM range(1e14::long);\n", "first\r\n1")
    stopped = terminal.type("\x03")
    assert "the statement was cancelled" in stopped
    assert stopped.count("\n") < 5

    terminal.type(f"CREATE TEMP VIEW large AS SELECT * FROM `{topic}` WHERE quantity > 2;\n")
    topics.send(topic, [{"quantity": 3, "note": "new"}])
    assert "\nnew\n" in terminal.type(f"SELECT note FROM `{topic}` WHERE _offset = 1;\n")
    assert "\n3\n" in terminal.type("SELECT quantity FROM large;\n")
    terminal.type("\x04", "")
    assert terminal.process.wait(60) == 0
    assert history.stat().st_mode & 0o77 == history.parent.stat().st_mode & 0o77 == 0
    assert json.loads(history.read_text().splitlines()[-1]) == "SELECT quantity FROM large;"


@pytest.mark.soak
def test_piped_statements_run_until_one_fails(topics):
    require_spark()
    topic = topics.create()
    topics.send(topic, [{"n": 1}])
    script = f"SELECT 'a' AS x; -- first\nSELECT n\nFROM `{topic}`;\nSELECT nothing; SELECT 2"
    flags = ["-b", topics.bootstrap, "-o", "csv", "--schema", f"{topic}=n double"]
    done = millweir("sql", *flags, input=script, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "x\na\nn\n1.0\n", 1)


@pytest.mark.soak
def test_each_statement_is_narrowed_anew_through_spark_connect(topics, tmp_path):
    require_spark()
    topic = topics.create()
    topics.send(topic, [{"n": 1}, {"n": 2}, b"not JSON"])
    script = "".join(f"SELECT n FROM `{topic}` WHERE _offset = {at};" for at in (0, 1))
    script += f"SHOW TABLES LIKE '{topic}'"
    with connect_server(tmp_path) as url:
        done = millweir("sql", "-b", topics.bootstrap, "-o", "csv", "--master", url, input=script)
    assert done.stdout == f"n\n1\nn\n2\nname,kind\n{topic},topic\n"


@pytest.mark.parametrize(
    ("text", "statements", "rest"),
    [
        ("a; ;b;\n -- c;\n", ["a", "b"], ""),
        (
            r"""a ';' ";" `;` '\';' r'\' /* ; */; b""",
            [r"""a ';' ";" `;` '\';' r'\' /* ; */"""],
            " b",
        ),
        ("a; 'b;\n", ["a"], " 'b;\n"),
        ("/* a;", [], "/* a;"),
        ("a -- it's\n;", ["a -- it's"], ""),
    ],
)
def test_only_a_semicolon_outside_texts_and_comments_ends_a_statement(text, statements, rest):
    assert split_statements(text) == (statements, rest)


def as_csv(rows):
    return csv_header(rows) + b"".join(csv_chunks(rows))


def test_csv_has_exact_values_and_tells_null_from_empty_text(spark, tmp_path):
    rows = spark.sql("""
        SELECT -9007199254740993 AS n, 0.1d + 0.2d AS x, 0.000000001::decimal(38, 18) AS d,
          '' AS empty, NULL::string AS nothing, ' a,"b"\\nc' AS text, unhex(repeat('00', 99)) AS b,
          TIMESTAMP '2030-01-02 03:04:05.000006' AS at, TIMESTAMP_NTZ '2030-01-02 03:04' AS local,
          NULL::timestamp_ntz AS never, named_struct('l', array(1, NULL), 's', NULL) AS nested""")
    (tmp_path / "rows.csv").write_bytes(as_csv(rows))
    options = "header=true, all_varchar=true, allow_quoted_nulls=false"
    assert duckdb.sql(f"FROM read_csv('{tmp_path}/rows.csv', {options})").fetchall() == [
        (
            *("-9007199254740993", "0.30000000000000004", "0.000000001000000000"),
            *("", None, ' a,"b"\nc', "A" * 132),
            *("2030-01-02T03:04:05.000006Z", "2030-01-02T03:04:00.000000", None),
            '{"l":[1,null],"s":null}',
        )
    ]


@pytest.mark.parametrize("is_local", [True, False])
def test_csv_keeps_the_order_and_no_text_becomes_a_formula(spark, monkeypatch, is_local):
    monkeypatch.setattr("millweir.pipelines.sql.csv_text.runs_here", lambda _: is_local)
    texts = ["=1+1", "+1", "-1", "@x", "\t=1", " =1", "'=1", "'tis", "a=b"]
    rows = spark.createDataFrame(list(enumerate(texts)), "n int, `=name` string").sort("n")
    cells = [row[1] for row in csv.reader(io.StringIO(as_csv(rows).decode()))]
    assert cells == ["'=name", *("'" + each for each in texts[:7]), "'tis", "a=b"]
    assert as_csv(spark.sql("SELECT X'ff22'::string AS a")) == b'a\n"\xff"""\n'
