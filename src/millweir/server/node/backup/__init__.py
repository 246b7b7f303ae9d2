"""Backup points, which the controller takes while the cluster runs, and the restore from one."""
