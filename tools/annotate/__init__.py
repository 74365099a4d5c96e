"""Clicking points in a browser, and seeing where they are found in the other episodes."""
