"""Which JSON values can be the default of an Avro field."""

import sys
from typing import Any

from millweir.schemas.avro.tree import INTEGER_BOUNDS, AvroType
from millweir.schemas.schema import InvalidSchema

MAX_STEPS = 500_000
NOT_FINITE = ("NaN", "Infinity", "-Infinity")


class DefaultCheck:
    """Remembers its verdicts, or unions of records within each other would take for ever."""

    def __init__(self) -> None:
        self._verdicts: dict[tuple[AvroType, int], bool] = {}
        self._steps = 0

    def fits(self, kind: AvroType, value: Any) -> bool:
        self._steps += 1 + len(kind.fields) + len(kind.symbols) // 32
        if self._steps > MAX_STEPS:
            raise InvalidSchema(f"the schema's defaults take over {MAX_STEPS:,} steps to check")
        key = (kind, id(value))
        if key not in self._verdicts:
            self._verdicts[key] = self._fits(kind, value)
        return self._verdicts[key]

    def _fits(self, kind: AvroType, value: Any) -> bool:
        match kind.kind, value:
            case "union", _:
                return any(self.fits(branch, value) for branch in kind.children)
            case ("null", None) | ("boolean", bool()) | ("string", str()):
                return True
            case _, bool():
                return False
            case "int" | "long", int():
                return -INTEGER_BOUNDS[kind.kind] <= value < INTEGER_BOUNDS[kind.kind]
            case "float" | "double", _:
                finite = isinstance(value, int | float) and abs(value) <= sys.float_info.max
                return finite or value in NOT_FINITE
            case "bytes" | "fixed", str():
                sized = kind.kind == "bytes" or len(value) == kind.size
                return sized and max(value, default="") <= "\xff"
            case "enum", str():
                return value in kind.symbols
            case "array", list():
                return all(self.fits(kind.children[0], item) for item in value)
            case "map", dict():
                return all(self.fits(kind.children[0], item) for item in value.values())
            case "record", dict():
                return all(
                    self.fits(field.type, value[field.name])
                    if field.name in value
                    else field.has_default
                    for field in kind.fields
                )
        return False
