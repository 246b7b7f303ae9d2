"""Bronze, silver and gold tables from PostgreSQL and Avro events. See README.md."""
