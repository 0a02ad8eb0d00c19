"""From a schedule to array expressions."""
