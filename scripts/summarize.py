"""Judge the recorded runs again, and write their summaries. Run it after a change to the code that judges."""

from workbench.files import bundled
from workbench.runs.store import results_files, summarize

for path in results_files(bundled("data")):
    summarize(path)
