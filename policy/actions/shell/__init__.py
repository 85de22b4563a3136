"""Reads shell text and follows what it would do, without running any of it."""
