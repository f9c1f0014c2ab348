"""From image files to a trained classifier and its predictions: the work of `feedline train` and `predict`."""
