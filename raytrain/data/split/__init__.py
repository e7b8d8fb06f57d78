"""Patients, copies, and splits in which neither lies on two sides."""
