"""A finder that knows each point by the colour that was clicked."""

from dataclasses import dataclass

import numpy as np

from trackpolicy.points import Finder, Points


@dataclass
class ColourFinder(Finder):
    tolerance: float = 30.0  # levels

    def settings(self):
        return {"tolerance": self.tolerance}

    def learn(self, names, clicks, episodes):
        colours = {}
        for frame, points in clicks:
            for name, point in points.items():
                x, y = point.xy.round().astype(int)
                colours[name] = frame[y, x]
        return {"colours": np.float32([colours[n] for n in names]), "tolerance": self.tolerance}

    @staticmethod
    def follow(names, learned, device):
        xy = np.zeros((len(names), 2))  # a hidden point stays where it was

        def find(frame):
            visible = np.zeros(len(names), bool)
            for number, colour in enumerate(learned["colours"]):
                y, x = np.nonzero(np.abs(frame - colour).max(axis=2) < learned["tolerance"])
                if len(x):
                    xy[number], visible[number] = (x.mean(), y.mean()), True
            return Points(names, xy, visible.astype(float), visible)

        return find
