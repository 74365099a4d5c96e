"""Points in the robot's frame: cameras fitted to its own motion, and demonstrations moved about."""
