"""Recurrent cells with a linear read-out and squared error: the loss and every parameter gradient."""
