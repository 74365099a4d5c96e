"""Meta-World as it never was in the demonstrations."""

import numpy as np
from scipy.spatial.transform import Rotation

from trackpolicy.evaluation.metaworld import MetaWorld


class BumpedCamera(MetaWorld):
    """The camera is turned by 2 degrees and moved by 3 cm, in directions that the seed gives."""

    def reset(self, *, seed=None, options=None):
        camera = self.simulator.model.camera("corner2")
        position, turn = self.__dict__.setdefault(
            "_placed", (camera.pos.copy(), camera.quat.copy())
        )
        axis, way = (
            each / np.linalg.norm(each) for each in np.random.default_rng(seed).normal(size=(2, 3))
        )
        bumped = Rotation.from_quat(turn, scalar_first=True) * Rotation.from_rotvec(2 * axis, True)
        camera.pos, camera.quat = position + 0.03 * way, bumped.as_quat(scalar_first=True)
        return super().reset(seed=seed, options=options)


class DimLight(MetaWorld):
    """0.6 of the light, with a warm cast and noise of 5 levels."""

    def render(self):
        frame = super().render() * np.array([0.66, 0.6, 0.5])
        return (frame + self.np_random.normal(0, 5, frame.shape)).clip(0, 255).astype(np.uint8)
