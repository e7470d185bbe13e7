"""The map side: bytes to typed, checked blocks."""
