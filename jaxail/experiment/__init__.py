"""Sweeps: their specification, batching, scoring, storage and statistics."""
