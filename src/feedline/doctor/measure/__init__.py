"""Measurements of a dataset, its files, its loader and its model. Nothing here judges them."""
