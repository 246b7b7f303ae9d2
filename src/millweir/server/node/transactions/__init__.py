"""What joins transaction coordinators to partition leaders: markers one way, checks the other."""
