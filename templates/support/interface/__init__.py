"""A module's public functions, and the checks of their arguments. Both back ends share them."""
