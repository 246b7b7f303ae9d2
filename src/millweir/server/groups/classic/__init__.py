"""The classic group protocol: members join, their leader assigns, and all sync."""
