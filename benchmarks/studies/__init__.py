"""Measurements other than learning curves. Each study yields the rows of one CSV file."""
