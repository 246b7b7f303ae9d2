"""What can be wrong with a batch. Each class matches one of Kafka's error codes."""


class BadBatch(Exception):
    """The base of the others."""


class CorruptBatch(BadBatch):
    """The bytes are not what their writer sent: CORRUPT_MESSAGE."""


class InvalidRecord(BadBatch):
    """The bytes arrived whole but break the format or the topic's rules: INVALID_RECORD."""


class InvalidTimestamp(BadBatch):
    """A timestamp is outside what the topic accepts: INVALID_TIMESTAMP."""


class UnsupportedCodec(BadBatch):
    """The batch names a codec that Kafka does not have: UNSUPPORTED_COMPRESSION_TYPE."""


class BatchTooLarge(BadBatch):
    """The batch decompresses to more than the limit: MESSAGE_TOO_LARGE."""


class OverAllowance(Exception):
    """The batch may be good, but takes more work than the caller allowed. A thread can do it."""
