"""These tests run in a Windows build of Python. `make test-windows` gives them one, under Wine."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from fixtures import home, workload  # noqa: F401
