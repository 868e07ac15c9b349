"""One reader for each format. Each gives sheets of raw cells under named columns."""
