"""Matrix products, their sums over points, and factorisations."""
