"""Results as files, terminal text and charts."""
