"""Write a file so that a crash or a full disk leaves the old one as it was."""

import os
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Write `data` beside `path`, then rename it into place. A link is followed, not replaced."""
    target = Path(path).resolve()
    # A fixed name, so that what a killed process left behind is reused by the next save.
    partial = target.with_name(f".{target.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        if partial.is_file():
            partial.unlink()
