"""Where the time goes: in eager ops, compiled steps and loaded networks alike."""

from proa.profiler._events import Event, Total, Totals
from proa.profiler._profile import ProfilerActivity, profile, record_function

__all__ = ["Event", "ProfilerActivity", "Total", "Totals", "profile", "record_function"]
