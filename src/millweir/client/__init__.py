"""The blocking Kafka client that all data tools share. It works against Apache Kafka too."""
