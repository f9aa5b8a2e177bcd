"""Run each part in a process of its own, so that none inherits another's caches or memory."""

import subprocess
import sys
from pathlib import Path

modules = sorted(Path(__file__).parent.glob("[a-z]*.py"))
PARTS = [path.stem for path in modules if "\ndef main(" in path.read_text(encoding="utf-8")]

flags = [word for word in sys.argv[1:] if word == "--plain"]
named = [word for word in sys.argv[1:] if word not in flags]

if unknown := set(named) - set(PARTS):
    sys.exit(f"There is no part {unknown.pop()!r}. Choose from: {', '.join(PARTS)}.")
for part in named or PARTS:
    print(f"\n## {part}", flush=True)
    subprocess.run([sys.executable, "-m", f"bench.{part}", *flags], check=True)
