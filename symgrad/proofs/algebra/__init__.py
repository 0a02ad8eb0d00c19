"""The exact algebra on which every proof rests: a normal form, and the ways to bring an expression within its reach."""
