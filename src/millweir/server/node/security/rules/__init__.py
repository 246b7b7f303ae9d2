"""What each API needs of its caller, as in Apache Kafka. See `guard.guards` for how to add one."""
