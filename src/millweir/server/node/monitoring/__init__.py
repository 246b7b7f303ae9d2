"""What a node measures about itself and its groups. `millweir.http.vitals` reads it."""
