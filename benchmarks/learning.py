"""Learn the format of each template in a folder, with no help from the known ones, and read the scenarios back."""

import argparse
import time
from collections import Counter
from pathlib import Path

from workbench.corpus.identify import learned_model
from workbench.corpus.reading_back import not_understood
from workbench.errors import InputError
from workbench.formats.learning.learn import learn
from workbench.models.model_files import in_template


def outcome_of(path: Path) -> tuple[str, str]:
    files = in_template(path)
    try:
        gaps = not_understood(learned_model(learn(files.template.text), files))
    except InputError as error:
        return "not learned", str(error)
    return ("partly understood", ", ".join(gaps)) if gaps else ("read back", "")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
start, tally = time.monotonic(), Counter()
for path in sorted(parser.parse_args().folder.glob("*.jinja")):
    if not path.stem.endswith("_training"):
        outcome, detail = outcome_of(path)
        tally[outcome] += 1
        print(f"{outcome:18} {path.stem} {detail}")
print(f"{dict(tally)} in {time.monotonic() - start:.0f} s")
