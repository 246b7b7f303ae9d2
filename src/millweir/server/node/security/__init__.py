"""Authentication and authorization: a layer around the endpoints of `server/node/api/`.

A node without authentication never imports it. With it, a connection can reach only what it needs
to sign in, and then only the APIs that have a rule in `rules/`.
"""
