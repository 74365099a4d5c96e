import numpy as np


class Swing:
    """Pushes the way that the mountain car is rolling, which gets it up the hill."""

    inputs = ("state",)

    def reset(self):
        pass

    def act(self, observation):
        return np.where(observation["state"][:, 1:] < 0, -1, 1).astype(np.float32)
