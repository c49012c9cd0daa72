"""Files and folders as users name them: a path, or a URI of one of Spark's file systems."""

import json
import os
import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
from py4j.protocol import Py4JError
from pyarrow import fs
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief

Folder = str | os.PathLike[str]
Place = tuple[fs.FileSystem, str]

SPARK_LOG, DELTA_LOG = "_spark_metadata", "_delta_log"  # Each lists the files that count.

_URI = re.compile(r"[a-z][a-z0-9+.-]+:/", re.IGNORECASE)  # One letter would be a Windows drive.
_LOCAL_URI = re.compile(r"file:(//(localhost)?)?(?=/)", re.IGNORECASE)
_ENTRY = re.compile(r"(\d+)(\.compact)?")
_SLASHLESS = re.compile(r"[a-z][a-z0-9+.-]+:", re.IGNORECASE)


def located(folder: Folder) -> str:
    """A URI as it is, and a path in a form that does not depend on the JVM's working directory."""
    text = os.fspath(folder)
    if _URI.match(text):
        return text
    if not text.strip():
        raise InvalidInput("A folder's name is empty. Write . for the current folder.")
    if _SLASHLESS.match(text):
        raise InvalidInput(
            f"{brief(text)} is neither a path nor a URI. Write file:/data/out, s3a://bucket/out, "
            "queue:NAME or topic:NAME; or, for a folder of that very name, put ./ before it."
        )
    return os.path.abspath(os.path.expanduser(text))


def outside_hadoop(location: str) -> str:
    """A location as PyArrow and deltalake spell it."""
    if local := _LOCAL_URI.match(location):
        return location[local.end() :]
    return re.sub(r"^s3[an]:", "s3:", location)


def reach(location: str) -> Place | None:
    """The file system and the path in it, or None if only Spark can open that file system."""
    location = outside_hadoop(location).rstrip("/")
    if not _URI.match(location):
        return fs.LocalFileSystem(), location
    try:
        files, path = fs.FileSystem.from_uri(location)
    except (pa.ArrowException, OSError):
        return None
    return files, path


def listing(place: Place, inside: str = "") -> list[fs.FileInfo]:
    """The files in a folder, or in its subfolder `inside`. A missing folder has none."""
    files, path = place
    folder = f"{path}/{inside}" if inside else path
    found = files.get_file_info(fs.FileSelector(folder, allow_not_found=True))
    return [info for info in found if info.is_file]


def exists(place: Place, name: str) -> bool:
    files, path = place
    return bool(files.get_file_info(f"{path}/{name}").type != fs.FileType.NotFound)


def log_entries(place: Place, log: str) -> dict[int, fs.FileInfo]:
    """The files of one of Spark's logs, by their batches."""
    named = ((_ENTRY.fullmatch(one.base_name), one) for one in listing(place, log))
    return {int(name[1]): one for name, one in named if name}


def partition_files(place: Place) -> list[fs.FileInfo]:
    """The files in a folder and its NAME=VALUE subfolders. Others may hold another table."""
    files, path = place
    found = []
    for one in files.get_file_info(fs.FileSelector(path, allow_not_found=True)):
        if one.is_file:
            found.append(one)
        elif "=" in one.base_name:
            found += partition_files((files, one.path))
    return found


def check_partitions(folder: str, existing: list[str], wanted: list[str]) -> None:
    if existing != wanted:
        state = f"is partitioned by {', '.join(existing)}" if existing else "is not partitioned"
        raise InvalidInput(f"{folder} {state}. Keep --partition-by so, or choose a new folder.")


def json_in(folder: str, name: str) -> dict[str, Any]:
    """The object that a file holds. It is empty if the file is missing or out of reach."""
    if place := reach(folder):
        with suppress(FileNotFoundError), place[0].open_input_stream(f"{place[1]}/{name}") as file:
            return dict(json.loads(file.read()))
    return {}


def check_jar(spark: SparkSession, location: str, use: str) -> None:
    if (scheme := urlsplit(location).scheme.lower()) in ("", "file") or len(scheme) == 1:
        return
    try:
        spark.read.format("binaryFile").load(f"{location}/_rowq_probe").inputFiles()
    except (PySparkException, Py4JError) as error:
        if "ClassNotFoundException" in str(error) or "No FileSystem for scheme" in str(error):
            raise InvalidInput(
                f"Spark has no jar for {scheme}://, which the {use} is on. Pass the package of "
                "that file system, as in --conf spark.jars.packages=org.apache.hadoop:hadoop-aws:"
                f"VERSION for s3a://, with the version of Spark's Hadoop, or put the {use} on a "
                "shared mount."
            ) from None
