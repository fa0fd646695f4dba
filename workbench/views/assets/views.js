// Starting a view, whether a kernel or a saved copy holds its state.
//
// A state has `get(name)`, `set(values)`, `ask(action, argument)`, `link()` and `isLive()`. Its link is "live",
// "waiting" for an answer, "lost", "saved" for a widget's copy in a notebook, or "none" where no kernel is expected.
import { Explorer } from "./explorer.js";
import { Playground } from "./playground.js";
import { Stepper } from "./stepper.js";

export const VIEWS = { stepper: Stepper, explorer: Explorer, playground: Playground };

export function createView(name, root, state, mountInner) {
  root.classList.add("wb", "wb-view", "mathjax_ignore", "tex2jax_ignore");
  return new VIEWS[name](root, state, mountInner);
}

/** The reverse of `packed` in `views/html.py`. */
export function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (char) => char.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** Replace a holder's static text by its view. `changed` hears of all that the reader sets. */
export async function startSaved(holder, chosen = {}, changed = () => {}) {
  const { view: name, state: packed, link = "none" } = holder.dataset;
  if (!packed) return;
  delete holder.dataset.state;
  const values = { ...(await unpack(packed)), ...chosen };
  const state = {
    get: (key) => values[key],
    set(changes) {
      Object.assign(values, changes);
      view.update();
      changed(values);
    },
    ask() {},
    link: () => link,
    isLive: () => false,
  };
  const view = createView(name, holder, state);
  holder.state = state;
  view.update();
}

/** Views are built when they come into sight, as a page may hold hundreds. */
export function startWhenSeen(scope, start = startSaved) {
  const observer = new IntersectionObserver(
    (entries) => {
      for (const { target, isIntersecting } of entries) {
        if (isIntersecting && !target.closest("details:not([open])")) start(target);
      }
    },
    { rootMargin: "600px" },
  );
  for (const holder of scope.querySelectorAll("[data-view]")) observer.observe(holder);
}
