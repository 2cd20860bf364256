"""A fleet's figures, from the gate's history, run records and event files."""
