"""Using a finished run's models. Nothing here needs Ray, the network or the training data."""
