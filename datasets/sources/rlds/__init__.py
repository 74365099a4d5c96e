"""RLDS, as in DROID and Open X-Embodiment."""
