"""From a schedule to loops, and from those to the text of a staged kernel."""
