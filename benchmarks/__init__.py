"""symgrad side by side with its peers. Run `python -m benchmarks --help` in a checkout."""
