"""`python -m tutorial_lib COMMAND`."""

from tutorial_lib.cli.main import main

raise SystemExit(main())
