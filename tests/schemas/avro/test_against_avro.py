"""Generated changes of schemas, with Apache Avro's own library as the judge of the verdicts."""

import json
from collections import Counter

import avro.schema
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType

from millweir.schemas.language import parse
from tests.support.avro import linked
from tests.support.avro_generator import Generator


def test_the_verdicts_are_those_of_avros_library():
    verdicts = Counter()
    for seed in range(600):
        # It ignores logical types, where we refuse more.
        generator = Generator(seed, logical_types=False)
        old = generator.record()
        new = generator.next_version(old, breaking=True)
        for reader, writer in ((new, old), (old, new)):
            theirs = ReaderWriterCompatibilityChecker().get_compatibility(
                *(avro.schema.parse(json.dumps(each)) for each in (reader, writer))
            )
            compatible = theirs.compatibility is SchemaCompatibilityType.compatible
            problems = parse(linked(reader)).problems_reading(parse(linked(writer)))
            assert (not problems) == compatible, (seed, problems, theirs.messages)
            verdicts[compatible] += 1
    assert min(verdicts[True], verdicts[False]) > 300


@pytest.mark.filterwarnings("ignore::avro.errors.IgnoredLogicalType")
def test_the_stored_text_means_the_same_and_is_stable():
    for seed in range(100):
        generator = Generator(seed)
        schema = generator.next_version(generator.record())
        for normalize in (False, True):
            text = parse(linked(schema)).canonical(normalize=normalize)
            assert (
                avro.schema.parse(text).canonical_form
                == avro.schema.parse(json.dumps(schema)).canonical_form
            )
            assert parse(linked(json.loads(text))).canonical(normalize=normalize) == text
