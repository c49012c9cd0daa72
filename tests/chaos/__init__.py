"""Fault runs: real processes under injected faults, judged by an independent checker."""
