"""Autotuning: timing the routes of a primitive, and keeping the winner on disk."""
