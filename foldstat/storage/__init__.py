"""File systems and archives: resolves input names to byte streams."""
