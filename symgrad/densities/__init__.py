"""The density of an SDE: its equation in SymPy, and its solution on a grid."""
