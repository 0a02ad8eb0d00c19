"""Model, declarations, shapes and the table of operations."""
