// Building elements. Model output reaches the page only as text nodes and `title` attributes, never as markup.

/** `name` is a tag and its classes, as in "span.chip.marker". Children that are false, null or "" are left out. */
export function el(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = Object.assign(document.createElement(tag), properties);
  node.classList.add(...classes.filter(Boolean));
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) node.append(child);
  }
  return node;
}

/** `options` are [value, text] pairs. */
export function select(label, options, value, choose) {
  const choices = options.map(([key, text]) => el("option", { value: key, selected: key === value }, text));
  const box = el("select", { ariaLabel: label, onchange: () => choose(box.value) }, choices);
  return el("label", {}, el("span", {}, label), box);
}

/** A harm or a status. */
export function verdictBadge(verdict, title = "") {
  return el(
    `span.status.${verdict.replace(/\W/g, (char) => (char === "-" ? char : "_"))}`,
    { title },
    verdict.replace("_", " "),
  );
}

export async function copyText(button, text) {
  const label = button.textContent;
  try {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Select the text to copy it";
  }
  setTimeout(() => {
    button.textContent = label;
  }, 2000);
}

/**
 * Give `root` its keys. JupyterLab would take the others as commands on the cell, such as `m` for Markdown,
 * so it gets only Escape and those with a modifier.
 */
export function takeKeys(root, keys) {
  root.addEventListener("keydown", (event) => {
    const runsTheCell = event.key === "Enter" && event.shiftKey;
    if (runsTheCell || event.ctrlKey || event.metaKey || event.altKey || event.key === "Escape") return;
    event.stopPropagation();
    const typing = event.target.matches("select, textarea, input:not([type=range])");
    const pressing = event.key === " " && event.target.matches("button, summary");
    if (typing || pressing || !keys[event.key]) return;
    event.preventDefault();
    keys[event.key]();
  });
}
