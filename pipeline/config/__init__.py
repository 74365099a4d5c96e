"""Hydra's config: composing it, checking it, and filling in what follows from other keys.

Only this package and `stages` see it. All other code is handed typed sections.
"""
