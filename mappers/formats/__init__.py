"""General-purpose table and text formats, whose columns are inferred from the input."""
