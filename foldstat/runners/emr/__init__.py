"""Amazon EMR: the cluster, what its nodes install, and checks of the account."""
