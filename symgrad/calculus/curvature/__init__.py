"""Second derivatives of a sampled model: its slope along a direction is the loss of a second one."""
