"""The node's share of the schema registry, which itself runs in a companion process."""
