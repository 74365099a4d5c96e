from support.trained import source, store, trained

__all__ = ["source", "store", "trained"]
