"""A node's place in the cluster. `membership` is the way in; the rest are its parts:

- `feed` keeps the image in step with the metadata log;
- `channel` carries questions to the controller, wherever it is;
- `candidacy` makes this node the controller when there is none;
- `active` is the controller, while this node is it.
"""
