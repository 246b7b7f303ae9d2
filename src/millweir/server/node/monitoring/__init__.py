"""What a node measures about itself and its groups. `millweir.http.monitoring` reads it."""
