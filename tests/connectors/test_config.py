import pytest

from millweir.connectors.config import read_connectors
from millweir.failure import MillweirError

DIRECTORY = 'type = "directory"\npath = "in"\n'
DELTA = '[sinks.a]\ntype = "delta"\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no [sources.NAME]"),
        ("[sources.a\n", "line 1"),
        ("[source.a]", "source is neither"),
        ('[sources.a]\ntype = "mysql"', "[sources.a] needs a type, one of: directory, postgres"),
        (f"[sources.a]\n{DIRECTORY}", "missing required field `topic`"),
        (f'[sources.a]\n{DIRECTORY}topic = "t"\npatern = "*"', "unknown field `patern`"),
        (f'[sources.a]\n{DIRECTORY}topic = "a/b"', "a/b"),
        (f'[sources."../a"]\n{DIRECTORY}topic = "t"', "the name '../a' must be"),
        (f'[sources.a]\n{DIRECTORY}topic = "t"\n[sinks.a]', "both a source and a sink"),
        ('[sources.a]\ntype = "postgres"\nurl = "x"\ntables = []', "tables"),
        (f'{DELTA}topic = "t"\npath = "hdfs://lake/t"', "path takes a directory, s3://"),
        (f'{DELTA}topic = "t"\npath = "s3:/lake/t"', "two slashes after s3:"),
        (f'{DELTA}path = "t"', "either topic or topic_pattern"),
        (f'{DELTA}path = "{{topic}}"\ntopic = "t"\ntopic_pattern = "t"', "either topic or"),
        (f'{DELTA}path = "lake"\ntopic_pattern = "t.*"', "path has {topic} in it"),
        (f'{DELTA}path = "{{topic}}"\ntopic_pattern = "*"', "no regular expression"),
        (f'{DELTA}path = "t"\ntopic = "t"\nkeep_snapshots_days = -1', "keep_snapshots_days"),
        ('[sinks.a]\ntype = "iceberg"\ntopic = "t"\ntable = "t"', "a namespace and a name"),
        ('[sources.a]\ntype = "directory"\ntopic = "t"\npath = "gs://in"', "not a URL"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(tmp_path, text, cause):
    path = tmp_path / "connectors.toml"
    path.write_text(text)
    with pytest.raises(MillweirError) as raised:
        read_connectors(path)
    assert str(path) in str(raised.value)
    assert cause in str(raised.value)


def test_a_file_is_utf8_unless_a_bom_says_otherwise(tmp_path):
    path, text = tmp_path / "a.toml", f'[sources.a]\r\n{DIRECTORY}topic = "t"\npattern = "é*"'
    path.write_bytes(text.encode("utf-16"))
    assert read_connectors(path)["a"].pattern == "é*"
    path.write_bytes(text.encode("cp1252"))
    with pytest.raises(MillweirError, match="line 5, is not UTF-8"):
        read_connectors(path)
