"""A tagger of two bidirectional LSTM layers, and a translator with attention, on sentences of unequal lengths."""
