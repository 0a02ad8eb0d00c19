"""Elementary and special functions, and random numbers, on lanes."""
