"""From a few clicks, or none, to points that are found in every frame."""
