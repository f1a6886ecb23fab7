#!/usr/bin/env python3
"""The `callboard` command, checking on the way that runs do not depend on how they are stored.

Each run gets a tiny turn budget, and is saved and reloaded after every message. Afterwards it is built again from
its log in another process, under another hash seed. If any step differs, the exit code is 70.
CALLBOARD_REPLAY_PYTHON can give the command that starts that process.

    python scripts/checked_callboard.py run flow.yaml --skip-time
"""

import os
import shlex
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.determinism import Replayer, recording

from callboard import cli

_BUDGET = 2
_DIFFERS = 70


def main() -> object:
    python = shlex.split(os.environ.get("CALLBOARD_REPLAY_PYTHON", "")) or [sys.executable]
    with Replayer(python) as replayer, recording(reload=True, budget=_BUDGET) as record:
        try:
            cli.main()
        except SystemExit as stop:
            code = stop.code
        findings = record.faults + replayer.differences(record)
    for finding in findings:
        print(f"check failed: {finding}", file=sys.stderr)
    return _DIFFERS if findings else code


if __name__ == "__main__":
    sys.exit(main())
