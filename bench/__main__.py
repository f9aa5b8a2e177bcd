"""Run each part in a process of its own, so that none inherits another's caches or memory."""

import subprocess
import sys
from pathlib import Path

modules = sorted(Path(__file__).parent.glob("[a-z]*.py"))
PARTS = [path.stem for path in modules if "\ndef main(" in path.read_text(encoding="utf-8")]

if unknown := set(sys.argv[1:]) - set(PARTS):
    sys.exit(f"There is no part {unknown.pop()!r}. Choose from: {', '.join(PARTS)}.")
for part in sys.argv[1:] or PARTS:
    print(f"\n## {part}", flush=True)
    subprocess.run([sys.executable, "-m", f"bench.{part}"], check=True)
