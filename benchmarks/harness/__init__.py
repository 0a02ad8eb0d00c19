"""Runs suites, compares their contenders, and reports."""
