"""Plain PyTorch: one epoch loop, and the grid trial, two-stage member and stack that use it."""
