"""The checker, the library of identities, and the check of derived equations."""
