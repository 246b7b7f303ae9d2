"""What the cluster agrees on: its records, the image they add up to, and its settings."""
