"""The schema registry: Confluent's REST API over the topic `_schemas`.

    HTTP port (routes.py) ──┐
                            ├─> the node ──> the registry process (process.py)
    our own client ─────────┘   (Kafka port)

It has a process of its own, so a slow check holds up neither the node nor the console, and it
runs with `--http off` too. `api.py` lists its routes, and `store.py` says how writes are ordered.
"""
