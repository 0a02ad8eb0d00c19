"""Python that leaves LLVM instructions behind, and its compilation."""
