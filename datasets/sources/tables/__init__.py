"""A table for each episode, beside a video for each camera."""
