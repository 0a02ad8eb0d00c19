"""The table of operations. Each owns its shape, meaning, derivatives and facts."""
