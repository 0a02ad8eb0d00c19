"""Whole steps of AdamW on an LSTM over a large vocabulary: the gradient and the update."""
