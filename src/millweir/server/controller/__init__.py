"""The controller's decisions: from the image and a command to records and a reply.

Nothing here does I/O, reads a clock or changes the image. `broker.cluster.active` runs the
decisions one at a time, and gives each reply only once its records are in the metadata log.
"""
