"""Rewrites motion on a surface into plain equations: a tangent step, and a return along the normals."""
