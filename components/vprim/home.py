"""Where vprim keeps its state."""

import os
from pathlib import Path


def home() -> Path:
    return Path(os.environ.get("VPRIM_HOME") or "~/.vprim").expanduser().resolve()
