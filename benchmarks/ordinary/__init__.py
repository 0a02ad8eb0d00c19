"""Models that users write every day, each defined once for symgrad and its peers."""
