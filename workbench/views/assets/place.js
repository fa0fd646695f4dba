// The reader's place in a page, kept in its entry of the history so that Back returns to it.
import { findModels } from "./finder.js";

// Those inside a case may be unpacked later, which would shift the others.
const folds = () => [...document.querySelectorAll("details:not(.case details)")];

export function keepPlace() {
  const open = folds().flatMap((fold, at) => (fold.open ? [at] : []));
  history.replaceState({ open, top: scrollY, found: document.querySelector("[name=find]")?.value }, "");
}

/** False if this entry has none. A place is used once, or a later reload would undo what the reader did since. */
export async function restorePlace(furnish) {
  if (!history.state) return false;
  const { open, top, found } = history.state;
  history.replaceState(null, "");
  if (found !== undefined) findModels(found);
  for (const [at, fold] of folds().entries()) {
    if (fold.open !== open.includes(at)) Object.assign(fold, { isRestored: true, open: !fold.open });
  }
  await Promise.all([...document.querySelectorAll(".case[open]")].map(furnish));
  scrollTo(0, top);
  return true;
}
