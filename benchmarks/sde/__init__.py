"""E[|x(1)|²] and its gradient for dx = drift dt + s dW, by Euler-Maruyama in float32."""
