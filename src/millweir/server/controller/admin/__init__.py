"""Clients' requests that change the cluster. Each gives its records and Kafka's response."""
