"""JSON as a `ValueFormat`. Arrow is loaded only when columns are asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import msgspec

from millweir.failure import MillweirError
from millweir.formats.value_format import Inference, Parser

if TYPE_CHECKING:
    import pyarrow as pa


class JsonFormat:
    def parser(self, fields: Iterable[pa.Field], *, strict: bool) -> Parser:
        from millweir.formats.json.parser import JsonParser

        return JsonParser(fields, strict=strict)

    def inference(self, known: Iterable[pa.Field] = ()) -> Inference:
        from millweir.formats.json.inference import JsonInference

        return JsonInference(known)

    def decoder(self, kind: Any) -> Callable[[bytes], Any]:
        try:
            typed = msgspec.json.Decoder(kind)
        except (TypeError, NameError) as error:
            raise MillweirError(f"cannot read {kind} from JSON: {error}") from None

        def decode(data: bytes) -> Any:
            try:
                return typed.decode(data)
            except RecursionError as error:
                raise ValueError(str(error)) from None

        return decode

    def encode(self, value: object) -> bytes:
        try:
            return msgspec.json.encode(value)
        except (TypeError, ValueError) as error:
            raise MillweirError(f"cannot write a {type(value).__name__} as JSON: {error}") from None


JSON = JsonFormat()
