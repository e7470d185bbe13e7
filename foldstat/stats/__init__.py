"""Statistics that several jobs share and that are not states themselves."""
