"""`millweir schema`: the subjects of the cluster's schema registry, or of another."""

import sys
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated
from uuid import UUID

import msgspec
import typer

from millweir.cli.confirmation import Yes, confirm
from millweir.cli.connecting import connect_registry
from millweir.cli.options import (
    DEFAULT_BOOTSTRAP,
    Bootstrap,
    ClientSettings,
    Output,
    OutputFormat,
    SchemaRegistryUrl,
    key_values,
    print_json,
)
from millweir.cli.tables import print_fields, print_outcome, print_rows, print_section, printable
from millweir.cli.terminal import escaped
from millweir.client.registry import RegistryClient, RegistryRefused
from millweir.client.registry.files import SchemaFiles
from millweir.failure import MillweirError, suggestion
from millweir.schemas.levels import LEVELS
from millweir.schemas.schema import InvalidSchema, Schema, SchemaType

app = typer.Typer(help="List, describe, register, check and delete schemas.")

REFUSED = 3
"""The exit code of a check that the schema fails, as opposed to one that could not be made."""


class Language(StrEnum):
    AVRO = "avro"
    PROTOBUF = "protobuf"
    JSON = "json"


_TYPES: dict[Language | None, SchemaType] = {
    Language.AVRO: "AVRO",
    Language.PROTOBUF: "PROTOBUF",
    Language.JSON: "JSON",
}
Subject = Annotated[
    str, typer.Argument(metavar="SUBJECT", help="For a topic's values, TOPIC-value.")
]
File = Annotated[Path, typer.Argument(metavar="FILE", help="An .avsc, .proto or .json file.")]
Type = Annotated[
    Language | None, typer.Option("--type", help="The language, if the file's name does not say.")
]
Include = Annotated[
    list[Path] | None,
    typer.Option(
        "--include", "-I", metavar="DIR", help="Where else its imports are. May be repeated."
    ),
]
References = Annotated[
    list[str] | None,
    typer.Option(
        "--reference",
        metavar="NAME=SUBJECT[:VERSION]",
        help="Take an import from the registry. May be repeated.",
    ),
]
Version = Annotated[int | None, typer.Option("--version", min=1, metavar="N", help="One version.")]


@app.command("list")
def list_subjects(
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    url: SchemaRegistryUrl = None,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """List the subjects, each with its latest version."""
    rows = []
    with connect_registry(bootstrap, extra, url) as registry:
        for subject in registry.subjects():
            latest = registry.version(subject)
            kind = latest.linked.schema.type
            rows.append(
                {"subject": subject, "type": kind, "version": latest.version, "id": latest.id}
            )
    print_rows(rows, output)


@app.command()
def describe(
    subject: Annotated[str | None, typer.Argument(metavar="[SUBJECT]")] = None,
    version: Version = None,
    id: Annotated[
        str | None,
        typer.Option("--id", metavar="ID", help="An id or a GUID, in place of a subject."),
    ] = None,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    url: SchemaRegistryUrl = None,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Show a subject's versions, its compatibility level and its latest schema."""
    facts: dict[str, object]
    with connect_registry(bootstrap, extra, url) as registry:
        if subject is not None and id is None:
            versions = _versions(registry, subject)
            found = registry.version(subject, version)
            schema = found.linked.schema
            facts = {"subject": subject, "versions": versions}
            facts["compatibility"] = registry.compatibility(subject)
            facts |= {"version": found.version, "id": found.id}
            facts["guid"] = found.guid and str(found.guid)
        elif id is not None and subject is None and version is None:
            schema = registry.by_id(_id(id)).schema
            facts = {"subjects": registry.subjects_of(_id(id))}
        else:
            raise MillweirError("give either a subject or --id")
    _print_schema(facts | {"type": schema.type}, schema, output)


@app.command()
def register(
    subject: Subject,
    file: File,
    language: Type = None,
    include: Include = None,
    references: References = None,
    compatibility: Annotated[
        str | None,
        typer.Option(metavar="LEVEL", help=f"First set the subject's level: {', '.join(LEVELS)}."),
    ] = None,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    url: SchemaRegistryUrl = None,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Register a schema as a subject's next version, after the files that it imports."""
    with connect_registry(bootstrap, extra, url) as registry:
        files = _files(registry, subject, file, language, include, references)
        if compatibility is not None:
            registry.set_compatibility(subject, compatibility.upper())
        found, is_new = files.register(), files.registered is None
    outcome = f"Registered {file} as" if is_new else f"{file} is already"
    print_outcome(
        {"subject": subject, "version": found.version, "id": found.id, "created": is_new},
        f"{outcome} version {found.version} of {subject!r}, with the id {found.id}.",
        output,
    )


@app.command()
def check(
    subject: Subject,
    file: File,
    language: Type = None,
    include: Include = None,
    references: References = None,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    url: SchemaRegistryUrl = None,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Say whether `register` would take a schema, and change nothing. Exits with 3 if not."""
    with connect_registry(bootstrap, extra, url) as registry:
        try:
            files = _files(registry, subject, file, language, include, references)
            problems = [f"{path}: {problem}" for path, problem in files.problems()]
        except (InvalidSchema, RegistryRefused) as error:
            if isinstance(error, RegistryRefused) and error.status != 422:
                raise
            problems = [str(error)]
        row = {"subject": subject, "compatible": not problems, "problems": problems}
        if problems:
            verdict = f"{file} would be refused under {subject!r}."
        elif files.registered is not None:
            verdict = f"{file} is already version {files.registered.version} of {subject!r}."
        elif registry.versions(subject):
            verdict = (
                f"{file} is compatible with {subject!r}, at {registry.compatibility(subject)}."
            )
        else:
            verdict = f"{file} is valid, and {subject!r} has no version to check it against"
            known = registry.subjects()
            of_values = [each for each in known if each == f"{subject}-value"]
            verdict += (
                suggestion(f"{subject}-value", of_values) or suggestion(subject, known) or "."
            )
    if output is OutputFormat.TEXT:
        for problem in problems:
            print(printable(problem))
    print_outcome(row, verdict, output)
    if problems:
        sys.exit(REFUSED)


@app.command()
def delete(
    subject: Subject,
    version: Version = None,
    permanent: Annotated[
        bool, typer.Option("--permanent", help="Also stop serving its ids to readers.")
    ] = False,
    yes: Yes = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    url: SchemaRegistryUrl = None,
    extra: ClientSettings = None,
    output: Output = OutputFormat.TEXT,
) -> None:
    """Delete a subject, or one version. Its records stay readable, unless it is --permanent."""
    with connect_registry(bootstrap, extra, url) as registry:
        doomed = _versions(registry, subject, deleted=permanent)
        what = f"the subject {subject!r}"
        if version is not None:
            if version not in doomed:
                raise MillweirError(f"{what} has no version {version}")
            doomed, what = [version], f"version {version} of {what}"
        loss = " for good, so that records written with it can no longer be read"
        confirm(f"delete {what}{loss * permanent}", yes)
        if set(doomed) & set(registry.versions(subject)):
            registry.delete(subject, version)
        if permanent:
            registry.delete(subject, version, permanent=True)
    row = {"subject": subject, "versions": doomed, "permanent": permanent}
    print_outcome(row, f"Deleted {what}{' for good' * permanent}.", output)


def _files(
    registry: RegistryClient,
    subject: str,
    file: Path,
    language: Language | None,
    include: list[Path] | None,
    references: list[str] | None,
) -> SchemaFiles:
    given: dict[str, tuple[str, int | None]] = {}
    for name, place in key_values(references, "--reference").items():
        other, _, number = place.rpartition(":")
        is_number = other and number.isdecimal() and len(number) <= 10
        given[name] = (other, int(number)) if is_number else (place, None)
    return SchemaFiles(registry, subject, file, _TYPES.get(language), include or (), given)


def _versions(registry: RegistryClient, subject: str, *, deleted: bool = False) -> list[int]:
    if versions := registry.versions(subject, deleted=deleted):
        return versions
    known = registry.subjects()
    hint = suggestion(f"{subject}-value" if f"{subject}-value" in known else subject, known)
    raise MillweirError(f"there is no subject {subject!r}{hint}")


def _id(text: str) -> int | UUID:
    try:
        return int(text) if len(text) <= 10 else UUID(text)
    except ValueError:
        raise MillweirError(f"--id takes a number or a GUID, not {text!r}") from None


def _print_schema(facts: dict[str, object], schema: Schema, output: OutputFormat) -> None:
    references = [msgspec.structs.asdict(each) for each in schema.references]
    if output is OutputFormat.JSON:
        print_json(facts | {"references": references, "schema": schema.text})
        return
    print_fields(facts)
    print_section([{"reference": each.pop("name"), **each} for each in references])
    text = schema.text
    if schema.type != "PROTOBUF":
        with suppress(msgspec.DecodeError, RecursionError):
            text = msgspec.json.format(text)
    print(f"\n{escaped(text.rstrip())}")
