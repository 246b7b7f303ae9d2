"""Changes to a table, as records in Debezium's envelope. `reader.ChangeReader` is the way in."""
