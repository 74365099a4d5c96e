"""Errors, files, hashing, names, formats and ranks: nothing about robots."""
