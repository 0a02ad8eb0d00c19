"""What `vjp` with its pullback, and a pass each way through `to_torch`, cost beside one `gradient`."""
