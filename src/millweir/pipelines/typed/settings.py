"""The options of a read with `valueFormat=json`."""

from dataclasses import dataclass

from millweir.failure import MillweirError
from millweir.pipelines.options import Options
from millweir.protocol.names import topic_name_problem

SAMPLE_SIZE = 200_000


@dataclass(frozen=True)
class JsonSettings:
    dead_letter_topic: str | None = None
    sample_size: int = SAMPLE_SIZE
    strict: bool = False
    """Whether a record with a field outside the schema does not fit."""

    @classmethod
    def of(cls, options: Options) -> "JsonSettings | None":
        if options.choice("valueFormat", "bytes", "json") == "bytes":
            for name in ("deadLetterTopic", "sampleSize", "unknownFields"):
                if options.text(name) is not None:
                    raise MillweirError(f"the option {name} needs the option valueFormat=json")
            return None
        topic = options.text("deadLetterTopic")
        if topic is not None and (problem := topic_name_problem(topic)):
            raise MillweirError(problem)
        strict = options.choice("unknownFields", "ignore", "fail") == "fail"
        return cls(topic, options.number("sampleSize") or SAMPLE_SIZE, strict)
