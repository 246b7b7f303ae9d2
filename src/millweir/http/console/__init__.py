"""The web console: its page in `static/`, and the views that the page calls.

A view takes a `Cluster` that acts as the visitor, so the broker's ACLs decide what it may do.
"""
