"""Does a port reproduce its reference? docs/validating.md states the rule."""
