"""`foldstat fetch`: downloads of the agencies' files."""
