"""Reads users' CSV, JSON, JSON Lines and workbooks, for the command line and for Spark alike."""

from rowq.files.options import ReadOptions
from rowq.files.reader import read_records
from rowq.files.record import Record

__all__ = ["ReadOptions", "Record", "read_records"]
