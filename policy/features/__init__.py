"""What turns one input into numbers: cameras, arrays, language, points and guides."""
