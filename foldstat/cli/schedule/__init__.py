"""`foldstat schedule`: configuration that runs a batch periodically."""
