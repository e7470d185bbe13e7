"""Regular time series, and the methods that fit them."""
