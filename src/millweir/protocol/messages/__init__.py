"""Kafka's requests and responses: one module per API, in the notation of `protocol.fields`.

Names, order and defaults are Kafka's. A class says what the codec can read and write; which of
those versions the broker serves is up to the API's handler.
"""
