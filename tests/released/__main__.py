"""Pin a release: `python -m tests.released NAME`, in a checkout of it. Its folder is never edited afterwards."""

import json
import sys
from pathlib import Path

from tests.released import handover, mid_incident, outputs
from tests.released.stories import STORIES

folder = Path(__file__).parent / sys.argv[1]
files = {**outputs.produce(), "mid-incident": mid_incident.capture()}
files |= {f"handover-{name}": handover.capture(story) for name, story in STORIES.items()}
folder.mkdir()
for name, value in files.items():
    (folder / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")
