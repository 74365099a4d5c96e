"""Recovering the state and the actions of a video from the track of the hand."""
