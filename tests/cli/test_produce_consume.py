"""`millweir produce` and `millweir consume`."""

import fcntl
import inspect
import json
import os
import pty
import re
import signal
import struct
import subprocess
import sys
import termios
from contextlib import closing, suppress

import pyarrow.parquet as pq
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from kafka.partitioner.default import murmur2

from millweir.cli.commands.produce import produce
from millweir.failure import MillweirError
from millweir.formats.files.reading import FileOptions
from tests.support import programs
from tests.support.samples import with_unreadable_header
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic, now_ms

OLD = "id,at\n007,2010-12-01 08:26\n"


def command(cli, *arguments):
    return [sys.executable, "-m", "millweir", *map(str, arguments), "-b", cli.address]


def records(cli, topic, *options):
    return cli.rows("consume", topic, "--to", "end", *options)


def stored(cli, topic, count):
    with closing(Consumer({"bootstrap.servers": cli.address, "group.id": topic})) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        found = consumer.consume(count, 60)
    return [(each.key(), each.value(), each.headers(), each.timestamp()) for each in found]


def end_offset(cli, topic):
    return sum(row["end_offset"] for row in cli.one("topic", "describe", topic)["partitions"])


def on_a_terminal(arguments, stream):
    """What the command shows there."""
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 100, 0, 0))
    shown = b""
    with subprocess.Popen(arguments, env=os.environ | {"TERM": "xterm"}, **{stream: terminal}):
        os.close(terminal)
        with suppress(OSError):  # how a terminal says that the program has ended
            while piece := os.read(screen, 65536):
                shown += piece
    os.close(screen)
    return shown.decode()


@pytest.fixture
def saved(tmp_path):
    def save(text, name="saved.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.fixture
def numbers(cli, unique_name):
    """A topic with the records 0 to 9, of which the first five are two hours old."""
    cli.text("topic", "create", unique_name)
    producer = Producer({"bootstrap.servers": cli.address})
    producer.list_topics(unique_name, 60)
    now = now_ms()
    for number in range(10):
        producer.produce(unique_name, b"%d" % number, timestamp=now - (number < 5) * 7_200_000)
    assert producer.flush(60) == 0
    return unique_name


def test_consume_pipes_into_produce_with_nothing_changed(cli, unique_name):
    source, copy = unique_name, f"{unique_name}-copy"
    cli.text("topic", "create", source, copy)
    now = now_ms()
    producer = Producer({"bootstrap.servers": cli.address})
    producer.list_topics(source, 60)
    contents = [None, b"", "é\n\u2028".encode(), bytes(range(256)), b'{"base64":"AA=="}', b"null"]
    for number, content in enumerate(contents):
        headers = [("h", content), ("h", b"again"), ("é", None)][: number % 4]
        producer.produce(
            source, content, contents[-number], timestamp=now - number, headers=headers
        )
    assert producer.flush(60) == 0

    reading = command(cli, "consume", source, "--to", "end", "-o", "json")
    with subprocess.Popen(reading, stdout=subprocess.PIPE) as reader:
        done = programs.run(command(cli, "produce", copy), stdin=reader.stdout)
    assert (reader.returncode, done.stdout) == (0, f"Wrote 6 records to {copy}\n")
    originals = stored(cli, source, len(contents))
    assert [value for _, value, *_ in originals] == contents
    assert stored(cli, copy, len(contents)) == originals


def test_a_header_that_cannot_be_read_does_not_stop_consume(own_cli, shared_broker, unique_name):
    with closing(WireTopic(own_cli.address, unique_name)) as topic:
        assert topic.produce(with_unreadable_header(b"odd", now_ms())).error_code == 0
        topic.append(b"next")
    status, out, err = own_cli.run("consume", unique_name, "--to", "end", "-o", "json")
    values = [json.loads(line)["value"] for line in out.splitlines()]
    assert (status, values) == (0, ["odd", "next"])
    assert f"headers at offset 0 of {unique_name}-0 are left out" in err
    with pytest.raises(MillweirError, match="not UTF-8"):
        shared_broker.records(unique_name)


def test_a_table_is_keyed_as_java_would_key_it(cli, unique_name, saved):
    cli.text("topic", "create", unique_name, "-p", 7)
    path = saved("id;price\n" + "".join(f"00{number};{number},5\n" for number in range(20)))
    assert cli.one("produce", unique_name, path, "--key-field", "id")["records"] == 20
    found = records(cli, unique_name)
    assert {row["value"] for row in found} == {f'{{"id":"00{n}","price":{n}.5}}' for n in range(20)}
    for row in found:
        assert row["partition"] == (murmur2(row["key"].encode()) & 0x7FFFFFFF) % 7


def test_consume_starts_and_stops_where_it_is_told(cli, numbers):
    def read(*options):
        return "".join(cli.text("consume", numbers, *options).split())

    assert read("--to", "end") == "0123456789"
    assert read("--from", 2, "--to", 5) == "234"
    assert read("--from=-2", "--to", "end") == "89"
    assert read("--from", "1h", "-n", 2) == "56"
    assert read("--to", "1h") == "01234"
    assert read("--from", "end", "--to", "end") == ""
    assert read("--group", numbers, "-n", 3) == "012"
    assert read("--group", numbers, "--to", "end") == "3456789"
    assert read("--group", numbers, "--from", 8, "--to", "end") == "89"
    assert "no partition 3" in cli.error("consume", numbers, "-p", 3)
    assert "no topic" in cli.error("consume", f"{numbers}-not")


def test_old_records_get_a_warning_only_where_retention_goes_by_their_time(cli, unique_name, saved):
    cli.text("topic", "create", unique_name)
    sending = ("produce", unique_name, saved(OLD), "--timestamp-field", "at")
    defaults = cli.one("topic", "describe", unique_name, "--defaults")["configs"]
    at_risk = defaults.get("retention.basis") != "arrival"
    status, _, err = cli.run(*sending)
    assert (status, "2010-12-01 08:26" in err, "--keep-forever" in err) == (0, at_risk, at_risk)
    assert cli.run(*sending, "--keep-forever").err == ""
    wait_until(lambda: cli.one("topic", "describe", unique_name)["configs"], "the setting")
    assert cli.one("topic", "describe", unique_name)["configs"] == {"retention.ms": "-1"}
    assert records(cli, unique_name)[-1]["timestamp"] == 1291191960000


@pytest.mark.parametrize(
    ("name", "last", "cause"),
    [
        ("a.jsonl", "{broken", "line 30001 is not valid JSON"),
        ("a.txt", json.dumps("x" * 2_000_000), "line 30001 cannot be sent: .*max.message.bytes"),
        ("a.csv", "1,2,3", "line 30001 has 3 cells"),
    ],
    ids=["json", "too large", "csv"],
)
def test_a_failure_says_exactly_how_many_were_written(cli, unique_name, saved, name, last, cause):
    cli.text("topic", "create", unique_name, "-p", 2)
    good = json.dumps({"padding": "x" * 40}) if name != "a.csv" else "a,b"
    lines = [good if name != "a.csv" else "one,two", *[good] * 29_999, last, ""]
    line = cli.error("produce", unique_name, saved("\n".join(lines), name))
    [written] = re.findall(rf"{name}: {cause}.*\(([\d,]+) records were written\)$", line)
    assert int(written.replace(",", "")) == end_offset(cli, unique_name)
    assert (written == "0") == (name != "a.txt")


def test_what_the_broker_refuses_is_not_counted(cli, unique_name, saved):
    cli.text("topic", "create", unique_name, "--set", "cleanup.policy=compact")
    assert "(0 records were written)" in cli.error("produce", unique_name, saved("a\n", "a.txt"))
    assert "cannot read" in cli.error("produce", unique_name, saved("").with_name("missing"))


def test_a_pipe_is_sent_and_followed_as_it_comes(own_cli, unique_name):
    own_cli.text("topic", "create", unique_name)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (
        subprocess.Popen(command(own_cli, "produce", unique_name), bufsize=0, **pipes) as writer,
        subprocess.Popen(command(own_cli, "consume", unique_name), **pipes) as reader,
    ):
        try:
            for line in (b"one\n", b"two\n"):
                writer.stdin.write(line)
                assert reader.stdout.readline() == line
        finally:
            writer.send_signal(signal.SIGINT), reader.send_signal(signal.SIGINT)
        assert (writer.wait(60), reader.wait(60), reader.stderr.read()) == (130, 0, b"")
        assert writer.stderr.read() == b"millweir: interrupted (2 records were written)\n"


def test_a_table_comes_on_standard_input_too(own_cli, unique_name):
    programs.run(command(own_cli, "produce", unique_name, "--format", "csv"), input=OLD)
    [record] = records(own_cli, unique_name)
    assert json.loads(record["value"]) == {"id": "007", "at": "2010-12-01T08:26:00"}


def test_every_option_of_the_reader_is_a_flag(cli, unique_name, saved):
    flags = set(inspect.signature(produce).parameters)
    assert set(FileOptions.__struct_fields__) - flags == {"text_columns"}  # It is --text.
    cli.text("topic", "create", unique_name)
    path = saved("12:1/31/55:2,5\n13\n")
    layout = ("--no-header", "--short-rows", "--delimiter", ":", "--text", "column_1")
    cli.text("produce", unique_name, path, *layout, "--first-year", 1950, "--decimal", "comma")
    rows = [list(json.loads(row["value"]).values()) for row in records(cli, unique_name)]
    assert rows == [["12", "1955-01-31", 2.5], ["13", None, None]]


def test_a_terminal_shows_progress_and_no_control_codes(own_cli, unique_name, saved):
    path = saved("red \x1b[31m\n" * 3, "a.txt")
    shown = on_a_terminal(command(own_cli, "produce", unique_name, path), "stderr")
    assert "100%" in shown and "3 records" in shown
    shown = on_a_terminal(command(own_cli, "consume", unique_name, "-n", 1), "stdout")
    assert shown == "red \\u001b[31m\r\n"


def test_the_real_orders_go_in_whole(own_cli, unique_name):
    path = programs.data_file("online_retail.parquet")
    assert own_cli.one("produce", unique_name, path)["records"] == 541_909
    assert end_offset(own_cli, unique_name) == 541_909
    [last] = records(own_cli, unique_name, "--from=-1")
    expected = pq.read_table(path)[-1:].to_pylist()[0]
    assert json.loads(last["value"]) == expected | {"InvoiceDate": "2011-12-09T12:50:00"}
    own_cli.text("topic", "delete", unique_name, "--yes")


@pytest.mark.soak
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json"])
def test_a_file_far_larger_than_its_allowance_of_memory_is_sent(
    own_cli, unique_name, tmp_path, name
):
    row = "x" * 1000
    first, each, last = {
        "a.csv": ("n,text\n", f"1,{row}\n", f"1,{row}\n"),
        "a.jsonl": ("", f'{{"text":"{row}"}}\n', "{}\n"),
        "a.json": ("[", f'{{"text":"{row}"}},', "{}]"),
    }[name]
    with (tmp_path / name).open("w") as file:
        file.writelines([first, *[each] * 800_000, last])
    process = subprocess.Popen(command(own_cli, "produce", unique_name, tmp_path / name))
    _, status, usage = os.wait4(process.pid, 0)
    (tmp_path / name).unlink()
    assert (status, end_offset(own_cli, unique_name)) == (0, 800_001)
    own_cli.text("topic", "delete", unique_name, "--yes")
    print(f"at most {usage.ru_maxrss >> 10} MiB")
    assert usage.ru_maxrss < 400 << 10
