"""Decide where a run is saved, and whether it is new, before any slow work begins.

Until its first save, a run's flags wait in a hidden file beside the checkpoint. So `--resume` can
start a run over with the same flags even if it was killed while PyTorch was still loading.
"""

import json
import time
from itertools import count
from pathlib import Path
from typing import Any

from tutorial_lib._files import write_atomically
from tutorial_lib.cli._models import RUNS, newest_run

_PENDING_SUFFIX = ".flags.json"


def pending_path(out: Path) -> Path:
    return out.with_name(f".{out.name}{_PENDING_SUFFIX}")


def plot_path(out: Path) -> Path:
    """`a.safetensors` gets `a.loss.png`. Another ending is kept, so two runs never share a plot."""
    return out.with_name(f"{out.name.removesuffix('.safetensors')}.loss.png")


def new_run_path() -> Path:
    """Reserve an unused name under runs/."""
    RUNS.mkdir(exist_ok=True)
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for number in count(1):
        out = RUNS / f"{stamp}{f'-{number}' if number > 1 else ''}.safetensors"
        try:
            if not out.exists():
                pending_path(out).touch(exist_ok=False)
                break
        except FileExistsError:
            continue
    return out


def latest_run_path(command: str) -> Path:
    """The run under runs/ that `command` last started or saved."""
    by_time = {}
    for pending in RUNS.glob(f".*{_PENDING_SUFFIX}"):
        out = pending.with_name(pending.name[1 : -len(_PENDING_SUFFIX)])
        if (read_pending(out) or {}).get("command", "train") == command:
            by_time[out] = pending.stat().st_mtime
    if (saved := newest_run(translator=command == "train-translator")) is not None:
        by_time.setdefault(saved, saved.stat().st_mtime)
    if not by_time:
        raise ValueError(
            f"there is no run under runs/ for {command} to resume: name one with --out"
        )
    return max(by_time, key=by_time.__getitem__)


def check_writable(out: Path) -> None:
    if out.is_dir():
        raise ValueError(f"--out needs a file name, but {out} is a folder")
    if out.exists() and not out.is_file():
        raise ValueError(f"--out needs an ordinary file, and {out} is not one")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        probe = out.resolve().with_name(f".{out.name}.probe")
        write_atomically(probe, b"probe")
        probe.unlink()
    except OSError as error:
        raise ValueError(f"cannot write {out}: {error.strerror}") from error


def write_pending(out: Path, flags: dict[str, Any]) -> None:
    write_atomically(pending_path(out), json.dumps(flags).encode())


def read_pending(out: Path) -> dict[str, Any] | None:
    """The flags of a run that has not saved yet, if there is one."""
    try:
        return dict(json.loads(pending_path(out).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None


def clear_pending(out: Path) -> None:
    pending_path(out).unlink(missing_ok=True)
