"""Controller: from the metadata image and a command to records and a reply.

Nothing here does I/O, reads a clock or changes the image. The node that is controller runs the
decisions one at a time, and replies only once their records are in the metadata log.
"""
