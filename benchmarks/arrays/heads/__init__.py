"""A layer of linear attention with several heads, whose memories learn by the delta rule."""
