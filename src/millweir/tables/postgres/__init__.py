"""The PostgreSQL sink. `sink.PostgresSink` is the way in."""
