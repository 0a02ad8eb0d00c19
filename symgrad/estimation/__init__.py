"""`sg.estimate`: the search for a minimum, the test that it is one, and its standard errors."""
