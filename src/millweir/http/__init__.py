"""A node's HTTP side, which runs in companion processes so that it costs the node nothing.

`python -m millweir.http` serves the HTTP port; `app.py` lists what is mounted there.
`python -m millweir.http.registry` is the schema registry.
`python -m millweir.http.alerts` calls the lag webhook.
"""
