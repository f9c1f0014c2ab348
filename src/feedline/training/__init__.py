"""Watching a run in TensorBoard, and the reference training loop."""
