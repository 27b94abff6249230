"""Settle a run's file and flags quickly, then hand over to the slow part."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tutorial_lib.cli import _run_files as run_files
from tutorial_lib.cli._arguments import note
from tutorial_lib.cli._run_flags import Flags

if TYPE_CHECKING:
    from tutorial_lib.cli._session import Session

_SessionLoader = Callable[[], "type[Session[Any]]"]  # imports PyTorch, which takes seconds


def launch(args: argparse.Namespace, flags: Flags, load_session: _SessionLoader) -> int:
    if os.environ.get("RANK", "0") != "0":
        # Under torchrun only the first process touches files. It sends the others its plan.
        return _train(args, load_session, None)
    out = args.out or (
        run_files.latest_run_path(args.command) if args.resume else run_files.new_run_path()
    )
    if out.is_file() and not (args.resume or args.overwrite):
        raise ValueError(f"{out} exists: add --resume to go on with it, or --overwrite")
    run_files.check_writable(out)
    pending = run_files.read_pending(out) if args.resume else None
    if pending is not None and (began := pending.get("command", "train")) != args.command:
        raise ValueError(f"{out} was started by {began}: resume it with that command")
    resuming = args.resume and pending is None and out.exists()
    if not resuming:
        flags = (pending or {}) | flags
        run_files.write_pending(out, flags)
        if args.resume:
            which = "the flags given now" if pending is None else "the same flags"
            note(f"{out} has no saved step to resume from: starting over with {which}.")
    try:
        return _train(args, load_session, (out, flags, resuming))
    except (ValueError, FloatingPointError, FileNotFoundError, IsADirectoryError):
        # These flags cannot work. Forget them, unless they were an earlier command's.
        if pending is None:
            run_files.clear_pending(out)
        elif run_files.read_pending(out) is not None:
            run_files.write_pending(out, pending)
        raise


def _train(
    args: argparse.Namespace, load_session: _SessionLoader, plan: tuple[Path, Flags, bool] | None
) -> int:
    from tutorial_lib.training._devices import choose_device, from_first_process, process_group

    device = choose_device(args.device)
    with process_group(device):
        out, flags, resuming = from_first_process(plan)
        session = load_session()(out, flags, resuming, device)
        return session.train(getattr(args, "compile", False), args.json)
