"""`sg.Metric` and `sg.Surface`: a manifold in coordinates, or as the set where constraints hold."""
