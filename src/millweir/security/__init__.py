"""What brokers and clients both need to sign in: TLS set-up, SCRAM, and the terms of ACLs."""
