"""Made-up data, tiny networks and real servers for the tests."""
