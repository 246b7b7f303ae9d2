"""Access control: who may use the cluster (ACLs, principals), and how much (quotas)."""
