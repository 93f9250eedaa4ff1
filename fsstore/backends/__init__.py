"""One small storage protocol, and a file for each provider."""
