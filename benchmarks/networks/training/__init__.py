"""Whole steps of AdamW on a model of many words, with an LSTM or without: the gradient and the update."""
