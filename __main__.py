"""`python -m turnout`."""

from .daemon.cli import main

raise SystemExit(main())
