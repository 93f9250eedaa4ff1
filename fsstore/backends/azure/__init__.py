"""Azure Blob Storage, with or without a hierarchical namespace, through adlfs."""

from fsstore.backends.azure.backend import AzureBackend, connect

__all__ = ["AzureBackend", "connect"]
