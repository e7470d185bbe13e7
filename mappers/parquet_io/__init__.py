"""Reading Parquet files by footer, row group and column. Polars decodes the pages."""
