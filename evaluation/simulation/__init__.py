"""What the MuJoCo tasks share: a camera, and demonstrations from their scripted experts."""
