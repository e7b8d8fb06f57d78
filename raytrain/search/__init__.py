"""What `fit` trains next, given the time left, the measured speed and the results so far."""
