"""The broker: the pure rules, the node that wires them together, and the machine under it."""
