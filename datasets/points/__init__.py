"""Named points, found in frames. The same code runs in preparation and on the robot."""
