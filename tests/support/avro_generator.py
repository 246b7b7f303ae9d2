"""Generated Avro schemas, their values as fastavro takes them, and their next versions."""

import copy
import io
import itertools
import struct
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from random import Random
from uuid import UUID

import fastavro

from tests.support.avro import array, decimal, enum, fixed, logical, mapping, record

PRIMITIVES = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"]
LOGICAL = [logical("int", "date"), logical("int", "time-millis"), logical("long", "time-micros")]
LOGICAL += [logical("string", "uuid")] + [
    logical("long", f"{zone}timestamp-{unit}")
    for zone in ("", "local-")
    for unit in ("millis", "micros")
]
PROMOTIONS = {
    "int": ["long", "double"],
    "long": ["double"],
    "float": ["double"],
    "string": ["bytes"],
}
DEFAULTS = {"null": None, "boolean": True, "int": -7, "long": 2**40, "float": 0.5, "double": 0.1}
DEFAULTS |= {"string": "é"}


def written(schema, value):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, value)
    return out.getvalue()


def read(data, writer, reader=None):
    return fastavro.schemaless_reader(io.BytesIO(data), writer, reader)


def kind_of(schema):
    return (
        "union"
        if isinstance(schema, list)
        else schema
        if isinstance(schema, str)
        else schema["type"]
    )


def label(schema):
    return schema["name"] if "name" in schema and isinstance(schema, dict) else kind_of(schema)


class Generator:
    def __init__(self, seed, *, logical_types=True):
        self.random = Random(seed)
        self._numbers = itertools.count()
        self._logical_types = logical_types

    def _name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def record(self, depth=3):
        count = self.random.randint(1, 5)
        fields = {self._name("f"): self.type(depth - 1) for _ in range(count)}
        return record(self._name("R"), **fields)

    def type(self, depth, in_union=False):
        random = self.random
        match random.randrange(12 if depth > 0 else 7):
            case 0 | 1 if self._logical_types:
                return random.choice(LOGICAL)
            case 2 if self._logical_types:
                precision = random.choice([1, 2, 9, 18, 19, 38, 39, 76, random.randint(1, 76)])
                plain = decimal(precision, random.randint(0, precision))
                size = (10**precision).bit_length() // 8 + random.choice([1, 1, 9])
                return random.choice([plain, plain | fixed(size, self._name("F"))])
            case 3:
                symbols = [self._name("S") for _ in range(random.randint(1, 4))]
                return random.choice([enum(*symbols), fixed(random.randint(1, 5))]) | {
                    "name": self._name("N")
                }
            case 7:
                return self.record(depth)
            case 8:
                return random.choice([array, mapping])(self.type(depth - 1))
            case 9 | 10 | 11 if not in_union:
                branches = [self.type(depth - 1, True) for _ in range(random.choice([1, 1, 2, 4]))]
                branches += ["null"] * random.randrange(2)
                random.shuffle(branches)
                return list({label(branch): branch for branch in branches}.values())
        return random.choice(PRIMITIVES)

    def value(self, schema):
        random = self.random
        if isinstance(schema, dict) and "logicalType" in schema:
            return self._logical(schema)
        match kind := kind_of(schema):
            case "union":
                branch = random.choice(schema)
                return label(branch), self.value(branch)
            case "record":
                return {field["name"]: self.value(field["type"]) for field in schema["fields"]}
            case "array":
                return [self.value(schema["items"]) for _ in range(random.choice([0, 1, 3, 9]))]
            case "map":
                return {
                    self._text(): self.value(schema["values"]) for _ in range(random.randrange(4))
                }
            case "enum":
                return random.choice(schema["symbols"])
            case "fixed" | "bytes":
                return random.randbytes(schema["size"] if kind == "fixed" else random.randrange(9))
            case "string":
                return self._text()
            case "int" | "long":
                end = 2 ** (31 if kind == "int" else 63)
                return self._between(-end, end - 1)
            case "float" | "double":
                code = kind[0]
                [number] = struct.unpack(code, random.randbytes(struct.calcsize(code)))
                return random.choice([number if number == number else -0.0, float("-inf"), 1.5])
            case "boolean":
                return random.random() < 0.5
        return None

    def _between(self, least, greatest):
        anywhere = self.random.randint(least, greatest)
        small = anywhere >> self.random.randrange(greatest.bit_length())
        return self.random.choice([least, greatest, anywhere, small, small, small])

    def _text(self):
        letters = "ab \0\x7f\x80é\u07ff\u0800\ud7ff\uffff\U00010000\U0010ffff"
        return "".join(self.random.choices(letters, k=self.random.choice([0, 1, 5, 70])))

    def _logical(self, schema):
        name = schema["logicalType"]
        if name == "decimal":
            greatest = 10 ** schema["precision"] - 1
            return Decimal(f"{self._between(-greatest, greatest)}E-{schema['scale']}")
        if name == "uuid":
            return UUID(int=self.random.getrandbits(128))
        if name == "date":
            return date.fromordinal(1 + self._between(0, date.max.toordinal() - 1))
        unit = timedelta(microseconds=1000 if name.endswith("millis") else 1)
        moment = datetime.min + unit * self._between(0, (datetime.max - datetime.min) // unit)
        if name.startswith("time-"):
            return time.fromisoformat(moment.time().isoformat())
        return moment if name.startswith("local") else moment.replace(tzinfo=UTC)

    def evolved(self, schema, *, breaking=False):
        """Without `breaking`, it can read all that `schema` writes."""
        random = self.random
        if breaking and random.random() < 0.03:
            return self.type(1, in_union=True)
        changed = self._evolved(copy.copy(schema), breaking)
        if kind_of(changed) not in ("union", "null") and random.random() < 0.15:
            return random.sample([changed, "null"], 2)
        return changed

    def _evolved(self, schema, breaking):
        random = self.random
        if isinstance(schema, str):
            return random.choice([schema, *PROMOTIONS.get(schema, [])])
        match kind_of(schema):
            case "union":
                branches = [
                    each if isinstance(each, str) else self._evolved(copy.copy(each), breaking)
                    for each in schema
                ]
                branches += [enum("X", name=self._name("N"))] * random.randrange(2)
                random.shuffle(branches)
                return branches[breaking and len(branches) > 1 and random.random() < 0.2 :]
            case "array" | "map":
                key = "items" if "items" in schema else "values"
                schema[key] = self.evolved(schema[key], breaking=breaking)
            case "enum":
                symbols = [*schema["symbols"], self._name("S")]
                schema["symbols"] = random.sample(symbols, len(symbols))
                if random.random() < 0.3:
                    schema["symbols"].pop()
                    if not breaking or random.random() < 0.5:
                        schema["default"] = schema["symbols"][0]
            case "record":
                schema["fields"] = self._evolved_fields(schema["fields"], breaking)
        if "name" in schema and random.random() < 0.15:
            schema["aliases"] = [] if breaking and random.random() < 0.3 else [schema["name"]]
            schema["name"] = self._name("N")
        return schema

    def next_version(self, schema, *, breaking=False):
        return self._evolved(copy.copy(schema), breaking)

    def _evolved_fields(self, old, breaking):
        random, fields = self.random, []
        for field in old:
            field = field | {"type": self.evolved(field["type"], breaking=breaking)}
            if random.random() < 0.15:
                field |= {"name": self._name("f"), "aliases": [field["name"]]}
            fields += [field] * (random.random() < 0.8)
        for _ in range(random.randrange(3)):
            kind, default = random.choice(list(DEFAULTS.items()))
            kind, default = random.choice(
                [
                    (kind, default),
                    (array(kind), [default] * 2),
                    (mapping(kind), {"k": default}),
                    (record(self._name("R"), f0=kind), {"f0": default}),
                    (["null", "string"], None),
                ]
            )
            fields.append({"name": self._name("f"), "type": kind, "default": default})
            if breaking and random.random() < 0.1:
                del fields[-1]["default"]
        return random.sample(fields, len(fields))
