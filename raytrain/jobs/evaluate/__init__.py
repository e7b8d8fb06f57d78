"""`raytrain evaluate`: an external test of a finished run."""
