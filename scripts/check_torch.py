"""Check that the environment without torch gives the same traces as one with it. Exits 1 on a difference."""

import sys
from pathlib import Path

from same_traces import arguments, compare

from workbench.runs.live import LiveEngine

parser = arguments(__doc__)
parser.add_argument("python", type=Path, help="of an environment with the same version and real torch")
parser.add_argument("--hub", type=Path)
given = parser.parse_args()
light = LiveEngine(given.engine, hub=given.hub).engine
heavy = LiveEngine(light.name, hub=given.hub, python=given.python).engine
if heavy.build().version != light.build().version or heavy.build().details["torch"] == "stand-in":
    sys.exit(f"{given.python} must have {light.name} {light.build().version} and torch. It has {heavy.build()}.")
sys.exit(compare(light, heavy, given))
