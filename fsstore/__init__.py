"""Agent SDK sessions in S3, GCS, Azure or a folder."""
