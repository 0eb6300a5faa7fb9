"""Runs the real binary for the tests."""

from harness.broker import BINARY, ROOT, Wardmq, free_port
from harness.expect import PATIENCE, eventually, refused

__all__ = ["BINARY", "PATIENCE", "ROOT", "Wardmq", "eventually", "free_port", "refused"]
