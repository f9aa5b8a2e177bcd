"""Dynamics, MDPs, the backward and forward scans, trajectories and the simulator."""
