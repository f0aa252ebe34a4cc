"""Real servers on one machine, for tests and experiments. Not part of the installed package."""
