"""Liveness and readiness probes, for an orchestrator or a load balancer."""
