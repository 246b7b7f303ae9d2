"""The classic protocol: members join, one of them assigns, and all fetch their share."""
