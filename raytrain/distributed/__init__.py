"""Running units on Ray Tune or Ray Train. This is the only code that imports Ray."""
