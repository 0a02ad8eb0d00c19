"""Two convolutions of 3 × 3 with a stride of 2, each followed by a ReLU, and a dense layer that gives a code."""
