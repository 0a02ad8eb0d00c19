"""What `vjp` with its pullback, and a pass each way through an adapter, cost beside one `gradient`."""
