"""The typed graph that every stage reads and writes."""
