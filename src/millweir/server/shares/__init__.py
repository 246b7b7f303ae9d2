"""Share groups, which the docs call queues: workers take records one by one, not partitions.

A group's members and its progress live with its coordinator (`coordinator`). The leader of each
partition hands out records and takes acknowledgements (`window`), and has every change stored by
the coordinator before it tells a worker.
"""
