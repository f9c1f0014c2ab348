"""Finding what is wrong with data and pipelines."""
