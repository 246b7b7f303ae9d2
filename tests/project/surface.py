"""What a user's program may rely on. `python -m tests.project.surface` pins whatever is new.

public_surface.txt has a line for each thing, with its facts after it, between bars:

    NAME        the argument, flag or method exists
    2:NAME      it may be given in that position
    NAME=VALUE  its default, or one of its choices
    !NAME       it must be given

A fact may be added but never removed, except that `!NAME` may be removed but never added.
"""

import argparse
import dis
import enum
import inspect
import pkgutil
import re
import typing
from importlib import import_module
from pathlib import Path

import msgspec
import typer

from millweir.cli import commands
from millweir.cli.application import application
from millweir.connectors.config import _KINDS
from millweir.pipelines.options import Options
from millweir.pipelines.sinks.writers import BatchWriter, StreamWriter
from millweir.pipelines.source.columns import record_schema
from millweir.pipelines.source.settings import ReadSettings
from millweir.pipelines.source.typed_rows import RECORD_COLUMNS
from millweir.server.metadata.settings import broker_settings, group_settings
from millweir.server.metadata.topic_config import TOPIC_SETTINGS
from millweir.testing import plugin
from tests.support.repository import ROOT

PINNED = Path(__file__).with_name("public_surface.txt")
PACKAGES = ("millweir", "millweir.apps", "millweir.pipelines", "millweir.testing")
# Users are handed these, and never make one.
HANDED_OUT = {"EventStore", "Node", "Saga", "Table"}
PROTOCOLS = {"__call__", "__contains__", "__enter__", "__getitem__", "__iter__", "__len__"}
_BAR = " | "


def current():
    found = (*_python(), *_commands(), *_settings(), *_routes(), *_spark_format())
    return {thing: list(facts) for thing, facts in found}


def pinned():
    lines = (line.split(_BAR) for line in PINNED.read_text().splitlines())
    return {thing: facts for thing, *facts in lines}


def breaks(before, now):
    """How `now` would break a program that was written against `before`."""
    for thing, facts in before.items():
        if thing not in now:
            yield f"{thing} is gone"
            continue
        for fact in facts:
            if fact not in now[thing] and not fact.startswith("!"):
                yield f"{thing} has lost {fact}"
        for fact in now[thing]:
            if fact not in facts and fact.startswith("!"):
                yield f"{thing} now needs {fact[1:]}"


def parameters(function):
    found = inspect.signature(function).parameters.values()
    for place, each in enumerate(each for each in found if each.name != "self"):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield "*" if each.kind is each.VAR_POSITIONAL else "**"
            continue
        if each.kind is not each.POSITIONAL_ONLY:
            yield each.name
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{place}:{each.name}"
        if each.default is each.empty:
            yield f"!{each.name}"
        elif isinstance(each.default, str | int | float | tuple | None):
            yield f"{each.name}={each.default!r}"


def _python():
    seen = set()
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            thing, path = getattr(package, name), f"{package.__name__}.{name}"
            if thing in seen:
                yield path, ()
            elif inspect.isclass(thing):
                yield from _class(path, thing)
            else:
                yield path, parameters(thing)
            seen.add(thing)
    for name, thing in vars(plugin).items():
        if "Fixture" in type(thing).__name__:
            yield f"fixture {name}", ()


def _class(path, cls):
    own = [base for base in cls.__mro__ if base.__module__.startswith("millweir")]
    bases = [base.__name__ for base in cls.__mro__[1:-1] if base.__name__ != "Generic"]
    yield path, [f"is a {name}" for name in bases if not name.startswith("_")]
    made_here = any({"__init__", "__new__"} & vars(base).keys() for base in own)
    if cls.__name__ not in HANDED_OUT and (made_here or hasattr(cls, "__struct_fields__")):
        yield f"{path}()", parameters(cls)
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    if initial := getattr(cls.__init__, "__code__", None):
        names |= _assigned(initial)
    for name in sorted(names):
        if name in PROTOCOLS or not name.startswith("_"):
            member = getattr(cls, name, None)
            yield f"{path}.{name}", parameters(member) if inspect.isfunction(member) else ()


def _assigned(code):
    return {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_ATTR"}


def _commands():
    names = [found.name for found in pkgutil.iter_modules(commands.__path__)]
    modules = {name: import_module(f"{commands.__name__}.{name}") for name in names}
    for path, facts in _command("millweir", typer.main.get_command(application(modules))):
        if path == "millweir serve":
            facts = _argparse_flags(modules["serve"]._parser())
        yield f"$ {path}", facts


def _command(path, command):
    yield path, _flags(command)
    for name, verb in getattr(command, "commands", {}).items():
        yield from _command(f"{path} {name}", verb)


def _flags(command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        if each in arguments:
            names = [f"{arguments.index(each)}:argument"]
        elif each.hidden:
            continue
        else:
            names = [*each.opts, *each.secondary_opts]
        yield from names
        if each.required:
            yield f"!{names[0]}"
        if isinstance(kind := each.type_descriptor.annotation, enum.EnumType):
            yield from (f"{names[0]}={choice.value}" for choice in kind)
        elif typing.get_origin(kind) is typing.Literal:
            yield from (f"{names[0]}={choice}" for choice in typing.get_args(kind))
        if each.envvar:
            yield f"${each.envvar}"


def _argparse_flags(parser):
    for action in parser._actions:
        if action.help != argparse.SUPPRESS:
            yield from action.option_strings
            if action.required:
                yield f"!{action.option_strings[0]}"


def _settings():
    kinds = {"broker": broker_settings(), "topic": TOPIC_SETTINGS, "group": group_settings()}
    for kind, settings in kinds.items():
        for name in settings:
            yield f"{kind} setting {name}", ()
    for section, connectors in _KINDS.items():
        for connector in connectors:
            keys = msgspec.structs.fields(connector)
            facts = [key.encode_name for key in keys]
            facts += [f"!{key.encode_name}" for key in keys if key.required]
            yield f"connector {section} {connector.__struct_config__.tag}", facts


def _routes():
    """The console's own are left out: they belong to its page."""
    page = ROOT.joinpath("docs/monitoring.md").read_text()
    for route in re.findall(r"^\| `(/\w*)` \|", page, re.MULTILINE):
        yield f"GET {route}", ()


class _Asked(Options):
    """Notes each option that is asked for, with its choices and which of them is the default."""

    def __init__(self, **values):
        super().__init__({"kafka.bootstrap.servers": "127.0.0.1:9092", **values})
        self._choices = {}

    def choice(self, name, *choices):
        self._choices[name] = [f"{name}={each}" for each in choices]
        self._choices[name].append(f"{name} is {choices[0]} by default")
        return super().choice(name, *choices)

    def facts(self):
        names = sorted(self._known.values())
        return [fact for name in names for fact in (name, *self._choices.get(name, ()))]


def _spark_format():
    format, rows = 'format("millweir")', record_schema(include_headers=True)
    read = _Asked(subscribe="t", valueFormat="json")
    ReadSettings.of(read)
    yield f"{format} read", read.facts()
    yield f"{format} columns", [column.simpleString() for column in rows]
    yield f"{format} JSON columns", [f"{name}:{kind}" for name, kind in RECORD_COLUMNS.items()]
    for target, values in (("topic", {"topic": "t"}), ("table", {"into": "parquet:t"})):
        for kind, writer in (("write", BatchWriter), ("writeStream", StreamWriter)):
            writer(options := _Asked(**values), rows, False)
            yield f"{format} {kind} to a {target}", options.facts()


if __name__ == "__main__":
    now = current()
    if broken := list(breaks(pinned(), now)):
        raise SystemExit("\n".join(broken))
    PINNED.write_text("".join(_BAR.join([thing, *now[thing]]) + "\n" for thing in sorted(now)))
