"""The gradient of an ODE's loss, by adaptive solvers that are each held to the same measured error."""
