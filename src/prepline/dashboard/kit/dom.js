// Elements are made here, and strings only ever become text nodes.

/**
 * h("a.badge.good", {href: "#run"}, "text", [more, null]). The properties may be left out. `style` is an
 * object, as the policy forbids the attribute, and `onclick` and its like are listeners.
 */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(properties)) {
    if (value === null || value === undefined) continue;
    if (key === "style") Object.entries(value).forEach((entry) => element.style.setProperty(...entry));
    else if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else element.setAttribute(key, value);
  }
  return fill(element, children);
}

/** Replace an element's children. Lists are flattened; null, undefined and false are left out. */
function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => (child ?? false) !== false));
  return element;
}

/** Objects get no prototype, as a column may be called `constructor`. */
function parseData(text) {
  const isObject = (value) => value && typeof value === "object" && !Array.isArray(value);
  return JSON.parse(text, (_, value) => (isObject(value) ? Object.setPrototypeOf(value, null) : value));
}

const sum = (items, of = (item) => item) => items.reduce((total, item) => total + of(item), 0);
const unique = (items) => [...new Set(items)];
