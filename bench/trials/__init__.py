"""Trials that run in rowq's own environment. Each takes a URL and a count, and gives figures."""
