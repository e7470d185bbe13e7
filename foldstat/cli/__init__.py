"""The foldstat command."""
