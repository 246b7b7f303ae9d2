"""What the console's pages ask for.

A view takes a `Cluster` that acts as the visitor, so the broker's ACLs decide what it may do.
"""
