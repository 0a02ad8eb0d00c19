"""Rewrites draws into plain equations, by the estimator that each one takes."""
