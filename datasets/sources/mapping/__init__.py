"""The `mapping` section of a config: which keys and episodes to keep, and how."""
