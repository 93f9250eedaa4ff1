"""The SDKs' protocol: sessions, summaries, and the bridge to the caller's event loop."""
