"""What the lanes of a kernel run across, and how its memory lies."""
