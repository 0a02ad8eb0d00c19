"""The schemes for ordinary differential equations, and the choice of their substeps."""
