"""Every function that users call, on models that the compiler was not tuned to."""
