"""`report.html`, its figures and its tables, from a run folder alone."""

from raytrain.report.build import build_report, refresh_report

__all__ = ["build_report", "refresh_report"]
