"""`foldstat batch`: many jobs over one scan, safe to run unattended."""
