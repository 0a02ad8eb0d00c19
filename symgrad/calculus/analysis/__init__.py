"""What can be shown of a value from its equations: its range, its zeros, and where it is not smooth."""
