"""What the compiler needs of the process that it runs in. Only the standard library is imported here."""
