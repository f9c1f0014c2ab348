"""Saving where a loader is, and going on from there."""
