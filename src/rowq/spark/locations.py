"""Files and folders as users name them: a path, or a URI of one of Spark's file systems."""

import os
import re

import pyarrow as pa
from pyarrow import fs

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief

Folder = str | os.PathLike[str]
Place = tuple[fs.FileSystem, str]

_URI = re.compile(r"[a-z][a-z0-9+.-]+:/", re.IGNORECASE)  # One letter would be a Windows drive.
_LOCAL_URI = re.compile(r"file:(//(localhost)?)?(?=/)", re.IGNORECASE)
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


def listing(place: Place, inside: str = "", *, recursive: bool = False) -> list[fs.FileInfo]:
    """The files in a folder, or in its subfolder `inside`. A missing folder has none."""
    files, path = place
    folder = f"{path}/{inside}" if inside else path
    found = files.get_file_info(fs.FileSelector(folder, allow_not_found=True, recursive=recursive))
    return [info for info in found if info.is_file]
