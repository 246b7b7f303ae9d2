"""Object storage for both wings: S3, GCS, Azure or a local directory, behind one interface."""
