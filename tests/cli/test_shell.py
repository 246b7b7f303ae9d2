"""What all commands share: completion, and how a wrong address ends."""

import os
import socket
import sys

import pytest

from millweir.testing.reserved_port import ReservedPort
from tests.support.programs import require, run


@pytest.fixture
def nobody():
    port = ReservedPort()
    yield port.address
    port.release()


@pytest.mark.parametrize(
    "command", ["topic list", "group describe g", "doctor", "consume t", f"produce t {__file__}"]
)
def test_an_unreachable_broker_is_one_line(cli_for, nobody, command):
    assert nobody in cli_for(nobody).error(*command.split(" ", 2))


def test_a_server_that_never_answers_is_one_line(cli_for):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        assert "timed out" in cli_for(address).error("topic", "list")


def test_a_malformed_address_or_setting_is_named(cli_for, own_cli):
    assert "HOST:PORT" in cli_for("127.0.0.1:port").error("topic", "list")
    assert "nonsense" in own_cli.error("topic", "list", "-X", "nonsense=1")
    assert "nonsense" in own_cli.error("consume", "t", "-X", "nonsense=1")


def test_an_argument_that_is_not_utf_8_is_one_line(own_cli):
    assert "not UTF-8" in own_cli.error("group", "alter", "\udcff", "--unset", "a")
    assert "not UTF-8" in own_cli.error("consume", "t", "--group", "\udcff")


@pytest.fixture
def shell_environment(own_cli, unique_name, tmp_path):
    """With `millweir` on the path, a topic, and two groups, one of which a shell would expand."""
    program = tmp_path / "millweir"
    program.write_text(f"#!{sys.executable}\nfrom millweir.cli.main import main\nmain()\n")
    program.chmod(0o755)
    own_cli.text("topic", "create", unique_name)
    for group in (f"{unique_name}-g", f"{unique_name}-*"):
        own_cli.text("group", "seek", group, "-t", unique_name, "--to", "start", "--yes")
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    own = {"PATH": path, "HOME": str(tmp_path), "MILLWEIR_BOOTSTRAP": own_cli.address}
    return os.environ | own


def test_bash_completes_verbs_options_topics_and_groups(shell_environment, unique_name, nobody):
    script = """
        eval "$(millweir --show-completion)"
        for line; do
            COMP_WORDS=($line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _millweir_completion millweir; echo "${COMPREPLY[*]}"
        done
    """
    stem = unique_name[:-1]
    expected = {
        "millweir to": "topic",
        "millweir group seek g --dry": "--dry-run",
        f"millweir consume {stem}": unique_name,
        f"millweir group delete {stem}": f"{unique_name}-g",
        f"millweir topic describe -b {nobody} {stem}": "",
    }
    done = run([require("bash"), "-c", script, "bash", *expected], env=shell_environment)
    assert (done.stdout.splitlines(), done.stderr) == (list(expected.values()), "")


def test_fish_completes_a_group(shell_environment, unique_name):
    script = "millweir --show-completion | source; complete --do-complete $argv[1]"
    typed = f"millweir group delete {unique_name[:-1]}"
    done = run([require("fish"), "--no-config", "-c", script, typed], env=shell_environment)
    assert (done.stdout.split(), done.stderr) == ([f"{unique_name}-g"], "")


def test_zsh_completes_a_group(shell_environment, unique_name, tmp_path):
    # It completes only on a terminal. The function shows the line that Tab has made.
    (tmp_path / ".zshrc").write_text("""
        autoload compinit; compinit -uD
        eval "$(millweir --show-completion)"
        millweir() { print -r -- "<$*>"; exit }
        PROMPT=ready
    """)
    script = """
        zmodload zsh/zpty; zpty inner TERM=dumb ZDOTDIR=$HOME zsh -di
        zpty -r inner shown '*ready*'; zpty -w inner $1; zpty -r inner
    """
    typed = f"millweir group delete {unique_name[:-1]}\t"
    done = run([require("zsh"), "-fc", script, "zsh", typed], env=shell_environment)
    assert f"<group delete {unique_name}-g>" in done.stdout
