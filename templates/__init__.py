"""Jinja shells for generated modules, and the support code that they receive."""
