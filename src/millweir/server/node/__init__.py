"""One broker node. `node.py` wires it, and `apis.py` lists its APIs.

Each folder is a feature, with a file for each API. The files here are connections, and what all
features share.
"""
