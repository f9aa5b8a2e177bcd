"""Learners for MDPs with finitely many states."""
