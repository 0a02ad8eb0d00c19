"""Models with stacks of matrices, convolutions and factorisations: the loss and its gradient."""
