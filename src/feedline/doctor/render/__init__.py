"""A report as text or as a page."""
