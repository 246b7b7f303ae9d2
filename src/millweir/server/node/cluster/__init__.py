"""A node's place in the cluster, and the APIs about the cluster. Start at `membership`, which uses:

- `metadata_loader`, to keep the image in step with the metadata log;
- `controller_channel`, to carry requests to the controller, wherever it is;
- `candidacy`, to make this node the controller when there is none;
- `active_controller`, which is the controller while this node is it.
"""
