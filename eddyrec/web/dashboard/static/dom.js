// Builds elements. A string only ever becomes a text node, so users' text cannot turn into markup.

export const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...shown(children));
  return element;
}

const shown = (children) => children.flat(2).filter((child) => child !== null && child !== undefined && child !== false);

/** `h("td.number", {title: "…"}, …children)`. Attributes are optional, and a function among them is a listener. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  return filled(element, attributes, children);
}

export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replaces an element's children, unless they are the same: that would end a selection or a tooltip. */
export function fill(id, ...children) {
  const element = byId(id);
  const fresh = filled(element.cloneNode(false), {}, children);
  if (!fresh.isEqualNode(element)) element.replaceChildren(...fresh.childNodes);
}

export const empty = (text) => h("p.empty", text);

/** Users' text on one line, whole in its tooltip. */
export const clipped = (text, kind = "") => h(`bdi.clipped.${kind}`, { title: text }, text);

export const bar = (share, kind = "") =>
  h(`span.bar.${kind}`, h("i", { style: { width: `${(100 * Math.min(share || 0, 1)).toFixed(1)}%` } }));

/** `columns` has a class for each heading. */
export function table(columns, rows) {
  const kinds = Object.values(columns);
  return h(
    "table",
    h("thead", h("tr", Object.keys(columns).map((heading, n) => h(`th.${kinds[n]}`, heading)))),
    h("tbody", rows.map((cells) => h("tr", cells.map((cell, n) => h(`td.${kinds[n]}`, cell))))),
  );
}
