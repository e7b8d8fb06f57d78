"""The drivers of the two jobs, and the only code that imports Ray."""
