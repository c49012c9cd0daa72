"""Reads users' CSV, JSON and JSON Lines files, for the command line and for Spark alike."""

from rowq.files.options import FORMATS, ReadOptions
from rowq.files.reader import read_records
from rowq.files.record import Guesses, Record

__all__ = ["FORMATS", "Guesses", "ReadOptions", "Record", "read_records"]
