"""Runs the real binary for the tests."""

from harness.broker import BINARY, ROOT, Wardmq
from harness.expect import PATIENCE, eventually, refused
from harness.ports import free_port

__all__ = ["BINARY", "PATIENCE", "ROOT", "Wardmq", "eventually", "free_port", "refused"]
