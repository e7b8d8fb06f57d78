"""`report.html`, its figures and its tables, from a run folder alone."""

from raytrain.report.building import build_report, discard_report, is_current

__all__ = ["build_report", "discard_report", "is_current"]
