"""Pure functions from readings to findings and figures."""
