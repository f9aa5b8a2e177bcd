"""Timings and long studies. Run `python -m bench`, or name the parts to run."""
