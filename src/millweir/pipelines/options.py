"""The options of one read or write. Names ignore case, as in Spark, and a wrong one is an error."""

import difflib
import json
import os
import re
from collections.abc import Mapping

from millweir.client.brokers import Brokers
from millweir.client.cluster import parse_bootstrap
from millweir.client.config_file import with_configured
from millweir.client.registry import is_registry_setting, registry_of
from millweir.failure import MillweirError
from millweir.schemas.schema import Registry
from millweir.security.client_settings import Security

# Spark adds these by itself.
_SPARKS_OWN = frozenset({"checkpointlocation", "queryname"})
CREDENTIALS = "_credentials"
"""An option that we set ourselves, in the format's Python processes only."""
PARTITION_BY = "_partitionBy"
"""One that we set to that method's arguments as JSON."""
TIME_ZONE = "_timeZone"
"""Likewise, to the session's."""
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


class Options:
    """Remembers which names were asked for, so that `refuse_unknown` can name the others."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = {name.lower(): value for name, value in values.items()}
        self._known: dict[str, str] = {}

    def text(self, name: str) -> str | None:
        self._known[name.lower()] = name
        return self._values.get(name.lower())

    def names(self, name: str) -> tuple[str, ...]:
        """A list with commas between, without repeats."""
        entries = (entry.strip() for entry in (self.text(name) or "").split(","))
        return tuple(dict.fromkeys(filter(None, entries)))

    def choice(self, name: str, *choices: str) -> str:
        """The first choice is the default."""
        value = self.text(name)
        if value is None:
            return choices[0]
        for choice in choices:
            if value.strip().lower() == choice.lower():
                return choice
        raise self.bad(name, " or ".join(choices))

    def flag(self, name: str, *, default: bool) -> bool:
        choices = ("true", "false") if default else ("false", "true")
        return self.choice(name, *choices) == "true"

    def number(self, name: str, *, least: int = 1) -> int | None:
        value = self.text(name)
        if value is None:
            return None
        if not value.strip().isdecimal() or not least <= int(value) < 2**63:
            raise self.bad(name, f"a whole number from {least}")
        return int(value)

    def seconds(self, name: str, *, default: float) -> float:
        value = self.text(name)
        if value is None:
            return default
        parts = re.fullmatch(r"(\d{1,15}) ?(ms|s|m|min|h|d)?", value.strip().lower())
        if parts is None:
            raise self.bad(name, "a duration such as 500ms, 30s or 15m")
        return int(parts[1]) * _SECONDS[parts[2] or "ms"]

    def size(self, name: str) -> int | None:
        value = self.text(name)
        if value is None:
            return None
        parts = re.fullmatch(r"0*([1-9]\d{0,15}) ?([kmgt]?)b?", value.strip().lower())
        if parts is None:
            raise self.bad(name, "a number of bytes, such as 500000, 64m or 1g")
        return int(parts[1]) << 10 * " kmgt".index(parts[2] or " ")

    def json(self, name: str, expected: str) -> object:
        try:
            return json.loads(self.text(name) or "")
        except ValueError:
            raise self.bad(name, expected) from None

    def bad(self, name: str, expected: str) -> MillweirError:
        return MillweirError(f"the option {name} takes {expected}, not {self.text(name)!r}")

    def for_the_client(self) -> dict[str, str]:
        """The `kafka.` options, without that prefix."""
        found = self._values.items()
        return {name[6:]: value for name, value in found if name.startswith("kafka.")}

    def for_the_registry(self) -> dict[str, str]:
        """The `schema.registry.` options, with or without `kafka.` before that."""
        found = {name.removeprefix("kafka."): name for name in self._values}
        return {
            setting: self.text(name) or ""
            for setting, name in found.items()
            if is_registry_setting(setting)
        }

    def changed(self, name: str, value: str) -> "Options":
        copy = Options(self._values | {name.lower(): value})
        copy.ignore(*self._known.values())
        return copy

    def refuse_path(self, for_tables: str, for_topics: str) -> None:
        """Spark makes these options of the argument of `load`, `save` and `start`."""
        if self._values.keys() & {"path", "paths"}:
            raise MillweirError(
                f'format("millweir") takes no path; name a table in the option {for_tables}, as in'
                f" delta:s3://lake/orders, or a topic in the option {for_topics}"
            )

    def ignore(self, *names: str) -> None:
        self._known |= {name.lower(): name for name in names}

    def refuse_unknown(self) -> None:
        """Other `kafka.` options tune the Java client, which is not used: they change nothing."""
        for name in self._values:
            if (
                name not in self._known
                and name not in {*_SPARKS_OWN, CREDENTIALS}
                and not name.startswith("kafka.")
            ):
                close = difflib.get_close_matches(name, self._known, n=1)
                hint = f"; did you mean {self._known[close[0]]}?" if close else ""
                raise MillweirError(f"there is no option {name} here{hint}")


def brokers_of(options: Options) -> Brokers:
    bootstrap = options.text("kafka.bootstrap.servers") or os.environ.get("MILLWEIR_BOOTSTRAP")
    if not bootstrap:
        raise MillweirError(
            "no broker was named; set the option kafka.bootstrap.servers to HOST:PORT"
        )
    parse_bootstrap(bootstrap)
    timeout_ms = options.number("kafka.default.api.timeout.ms")
    return Brokers(
        bootstrap,
        options.text("kafka.client.id") or Brokers.client_id,
        timeout_ms / 1000 if timeout_ms else Brokers.timeout_s,
        Security.of(with_configured(options.for_the_client())),
    )


def registry_in(options: Options) -> Registry:
    """The brokers' own, unless another is named. Nothing connects to it yet."""
    url = options.text("schemaRegistryUrl")
    return registry_of(brokers_of(options), url, options.for_the_registry())
