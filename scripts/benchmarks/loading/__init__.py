"""The loads of loads.py, and what they are measured with."""
