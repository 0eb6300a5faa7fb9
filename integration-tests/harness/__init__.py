"""Runs the real binary for the tests."""

from harness.broker import BINARY, ROOT, Wardmq
from harness.expect import PATIENCE, against_the_clock, eventually, refused
from harness.ports import free_port

__all__ = ["BINARY", "PATIENCE", "ROOT", "Wardmq", "against_the_clock", "eventually", "free_port", "refused"]
