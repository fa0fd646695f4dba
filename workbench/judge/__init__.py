"""Pure functions from a trace and a fixture to checks, findings, harm and causes."""
