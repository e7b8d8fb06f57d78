"""What is derived from a run's records: tables, choices, combinations and calibrations."""
