"""The option `from`: a table as a batch or a stream."""
