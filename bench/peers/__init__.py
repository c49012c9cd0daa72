"""Trials that run in the peers' environment, where rowq is not installed."""
