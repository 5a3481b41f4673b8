// Builds elements, and updates the page in place. Every string goes into a text node, never markup.

const SVG_TAGS = new Set(["svg", "path", "rect"]);

// `attributes` may be just the classes. An item of a list needs a "data-key" that names it.
export function el(tag, attributes, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (typeof attributes === "string") attributes = attributes ? { class: attributes } : {};
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

export function canvas(name, ...shapes) {
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };
  return el("svg", { class: name, ...frame }, ...shapes);
}

export const badge = (state, text = state) => el("span", `badge ${state}`, text);

// The number has an element of its own, so that one click selects it and nothing else.
export const pid = (number) => ["PID ", el("span", "pid", `${number}`), " "];

export const time = ({ age, date }) => el("time", "", el("span", "", date), " ", el("span", "", age));

// The style sheet hides the rows after the fold. They stay siblings, so that none has to move.
export function folded(rows, shown, tag) {
  const more = el("details", "", el("summary", "", `${rows.length - shown} more`));
  return [rows.slice(0, shown), rows.length > shown && el(tag, "fold", more), rows.slice(shown)];
}

// What a node is: the item that it shows, or else its part in its parent.
function role(node) {
  if (node.nodeType === Node.TEXT_NODE) return "text";
  return `${node.nodeName} ${node.classList[0]} ${node.dataset.key}`;
}

function byRole(nodes) {
  const counts = new Map();
  return new Map([...nodes].map((node) => {
    const own = role(node);
    counts.set(own, (counts.get(own) ?? 0) + 1);
    return [`${counts.get(own)} ${own}`, node];
  }));
}

function patch(old, fresh, inUse) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  // The style sheet folds away nothing that is selected.
  fresh.toggleAttribute("data-in-use", old.contains(inUse));
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const olds = byRole(old.childNodes);
  const freshes = byRole(fresh.childNodes);
  for (const [key, child] of olds) {
    if (freshes.has(key)) patch(child, freshes.get(key), inUse);
    else child.remove();
  }
  arrange(old, [...freshes].map(([key, child]) => olds.get(key) ?? child), inUse);
}

// A node that is moved loses its selection and focus, so the others move around the one in use.
function arrange(parent, children, inUse) {
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next || child.contains(inUse)) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}

const pathOf = (node) => (node.matches("main") ? "" : `${pathOf(node.parentNode)}\n${role(node)}`);

// These outlast their elements, which go for a while when the exporter restarts or goes stale.
const openPaths = new Set();
let focusedPath = null;
addEventListener("pointerdown", () => (focusedPath = null));

export function update(main, fresh) {
  const focused = document.activeElement;
  if (focused !== document.body) focusedPath = main.contains(focused) ? pathOf(focused) : null;
  for (const details of main.querySelectorAll("details")) {
    if (details.open) openPaths.add(pathOf(details));
    else openPaths.delete(pathOf(details));
  }

  const selection = getSelection();
  patch(main, fresh, selection.isCollapsed ? focused : selection.anchorNode);

  for (const details of main.querySelectorAll("details")) {
    details.open = openPaths.has(pathOf(details));
  }
  if (focusedPath && document.activeElement === document.body) {
    const controls = [...main.querySelectorAll("summary, a")];
    controls.find((each) => pathOf(each) === focusedPath)?.focus({ preventScroll: true });
  }
}
