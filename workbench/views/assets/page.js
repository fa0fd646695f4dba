// An exported page. The address holds all that the reader has chosen, so that it can be linked and reloaded:
// `#glm` is a family, `#glm/one-call?step=3` a case and the place in its stepper, and `#?show=regressed` a filter.
import { copyText, el } from "./dom.js";
import { startSaved, startWhenSeen, unpack } from "./views.js";

const POSITION = ["engine", "strategy", "beside", "tab", "step"];
const lacking = el("p.notice.lacking", { role: "alert", hidden: true });

function address() {
  const [place, query] = location.hash.slice(1).split("?");
  try {
    return { id: decodeURIComponent(place), query: new URLSearchParams(query) };
  } catch {
    return { id: place, query: new URLSearchParams(query) };
  }
}

function setAddress(id, values = {}) {
  const query = String(new URLSearchParams(values));
  history.replaceState(null, "", `#${encodeURI(id)}${query ? `?${query}` : ""}`);
}

function addressedPosition(id) {
  const { id: addressed, query } = address();
  const given = addressed === id ? POSITION.filter((name) => query.has(name)) : [];
  return Object.fromEntries(
    given.map((name) => [name, name === "step" ? Number(query.get(name)) || 0 : query.get(name)]),
  );
}

async function startStepper(holder) {
  const id = holder.closest("details.case")?.id;
  let isStarted = false;
  await startSaved(holder, addressedPosition(id), (values) => {
    const chosen = POSITION.filter((name) => values[name] !== undefined && values[name] !== "");
    if (id && isStarted)
      setAddress(
        id,
        chosen.map((name) => [name, values[name]]),
      );
  });
  isStarted = true;
}

/** Unpack what a case holds, and bring it to life. */
async function furnish(details) {
  for (const holder of details.querySelectorAll("[data-html]")) {
    const { html } = holder.dataset;
    delete holder.dataset.html;
    holder.innerHTML = await unpack(html); // from our templates, which have escaped the model's text
  }
  for (const block of details.querySelectorAll(".copyable:not(:has(.copy))")) {
    const copy = el(
      "button.plain.copy",
      { onclick: () => copyText(copy, block.querySelector("pre").textContent) },
      "Copy",
    );
    block.prepend(copy);
  }
  await Promise.all([...details.querySelectorAll("[data-view]")].map(startStepper));
}

function showFamily(family) {
  document.querySelector(".family.shown")?.classList.remove("shown");
  family?.classList.add("shown");
  document.body.classList.toggle("one-family", Boolean(family));
}

async function followAddress() {
  const { id, query } = address();
  const target = id ? document.getElementById(id) : null;
  showFamily(target?.closest(".family"));
  document.querySelector(".addressed")?.classList.remove("addressed");
  lacking.hidden = !id || Boolean(target);
  lacking.textContent = `This page has no ${id.includes("/") ? "fixture" : "family"} ${id}. The link may be to another run, or to a fuller one.`;

  const filter = [...document.querySelectorAll("[name=show]")].find(
    ({ value }) => value === (query.get("show") ?? "any"),
  );
  if (filter) filter.checked = true;
  if (query.has("show")) return filter?.form.scrollIntoView();
  if (!target || target.matches("section")) return scrollTo(0, 0);

  target.classList.add("addressed");
  for (let node = target.closest("details"); node; node = node.parentElement.closest("details")) node.open = true;
  const started = target.querySelector("[data-view]")?.state;
  started?.set(addressedPosition(id));
  await furnish(target);
  target.scrollIntoView({ block: target.matches("details") ? "start" : "center" });
}

document.addEventListener(
  "toggle",
  ({ target }) => {
    if (!target.matches("details.case")) return;
    if (target.open) furnish(target);
    const isAddressed = address().id === target.id;
    if (target.open && !isAddressed) setAddress(target.id);
    if (!target.open && isAddressed) setAddress(target.closest(".family.shown")?.id ?? "");
  },
  true,
);

document.addEventListener("change", ({ target }) => {
  if (target.name === "show") setAddress("", { show: target.value });
});

// A page cannot see whether the index is beside it, so it offers the way back only to those who came from there.
for (const kind of ["click", "auxclick", "contextmenu"]) {
  document.addEventListener(kind, ({ target }) => {
    const link = target.closest?.(":is(.matrix, .grid, .runs) a[href]");
    if (link) link.search = `?from=${location.pathname.split("/").pop() || "index.html"}`;
  });
}
const index = /^\?from=(\w[\w.-]*\.html)$/.exec(location.search)?.[1];
for (const home of index ? document.querySelectorAll(".home") : []) Object.assign(home, { href: index, hidden: false });

document.body.prepend(lacking);
addEventListener("hashchange", followAddress);
followAddress();
startWhenSeen(document, startStepper);
