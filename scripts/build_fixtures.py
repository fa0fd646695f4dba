"""Regenerate our corpus from fixtures/scenarios.json and fixtures/models.toml."""

import argparse
import sys
from pathlib import Path

from workbench.corpus.our_corpus import build_corpus, learn_families
from workbench.errors import WorkbenchError
from workbench.files import bundled, notify
from workbench.formats.models import FAMILIES, models


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hub", type=Path, required=True, help="templates and tokenizers, as <org>/<name>/")
    parser.add_argument("--out", type=Path, default=bundled("fixtures"), help="default: the corpus itself")
    options = parser.parse_args()
    try:
        if options.out == bundled("fixtures"):
            learn_families(options.hub, FAMILIES / "learned.json")
            models.cache_clear()
        built = build_corpus(options.hub, options.out)
    except WorkbenchError as error:
        notify(str(error))
        sys.exit(error.exit_status)
    print(f"Wrote {len(built.fixtures)} fixtures. {options.out / 'skipped.json'} explains {len(built.skipped)} more.")


if __name__ == "__main__":
    main()
