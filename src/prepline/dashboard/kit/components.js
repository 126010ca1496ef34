// The parts that pages are made of. A tone is good, warn, bad, odd, info or quiet.

const TONE_ICONS = { good: "tick", warn: "alert", bad: "cross", odd: "bolt", info: "info", quiet: "info" };

const note = (...text) => h("p.muted.small", text);
const tag = (name) => h("code.tag", name);
const badge = (tone, text, shape) => h(`span.badge.${tone}`, shape ? icon(shape) : null, text);
const notice = (tone, body, shape = TONE_ICONS[tone]) => h(`div.notice.${tone}`, icon(shape), h("div", body));
const empty = (shape, title, ...text) =>
  h("section.card.empty", icon(shape), h("h2", title), h("p.muted", text));

/** `heading` is a title, or {title, about, aside}. */
function card(heading, ...body) {
  const { title, about, aside } = typeof heading === "string" ? { title: heading } : heading;
  return h(
    "section.card",
    h("header.spread", h("div", h("h2", title), about ? note(about) : null), aside),
    body,
  );
}

/** Large figures, each [label, figure, remark]. */
function tiles(...entries) {
  const tile = ([label, figure, remark]) =>
    h("div.tile", h("dt", label), h("dd.figure", figure), remark ? h("dd.muted.small", remark) : null);
  return h("dl.tiles", entries.filter(Boolean).map(tile));
}

/** Pairs of [label, value]. */
function facts(entries) {
  return h(
    "dl.facts",
    entries.filter(Boolean).map(([label, value]) => [h("dt", label), h("dd", value)]),
  );
}

/** A share from 0 to 1 as a short bar, with its text. */
function meter(share, text = percent(share)) {
  const width = share > 0 ? `max(2px, ${Math.min(share, 1) * 100}%)` : "0";
  return h(
    "span.meter",
    h("span.meter-track", h("span.meter-fill", { style: { width } })),
    h("span.meter-text", text),
  );
}

/** A `details` element that makes its body when it is first opened. */
function lazyDetails(selector, summary, makeBody, open = false) {
  const details = h(selector, { open: open ? "" : null }, h("summary", summary));
  const complete = () =>
    details.open && details.children.length === 1 && details.append(h("div.stack", makeBody()));
  details.addEventListener("toggle", complete);
  complete();
  return details;
}

const fold = (summary, makeBody) => lazyDetails("details.fold", summary, makeBody);

/** A list to choose from; `options` are [value, text]. */
function picker(label, options, chosen, onChoice) {
  const items = options.map(([value, text]) =>
    h("option", { selected: value === chosen ? "" : null }, clipped(text, 70)),
  );
  const onchange = (event) => onChoice(options[event.target.selectedIndex][0]);
  return h("label.picker", h("span", label), h("select", { onchange, "data-focus": label }, items));
}

/** A few buttons of which one is pressed; `options` are [value, content]. */
function switches(label, options, chosen, onChoice) {
  const button = ([value, content]) =>
    h(
      "button",
      { "aria-pressed": value === chosen, "data-focus": `${label} ${value}`, onclick: () => onChoice(value) },
      content,
    );
  return h("div.row", { role: "group", "aria-label": label }, options.map(button));
}

/** The first items of a long list, and a button for more. */
function growing(selector, items, render, step = 25) {
  const list = h(selector);
  const more = h("button", { onclick: () => extend().querySelector("summary, a")?.focus() });
  const foot = h("div", more);
  function extend() {
    const added = items.slice(list.children.length, list.children.length + step).map(render);
    list.append(...added);
    fill(more, `Show more (${whole(items.length - list.children.length)} left)`);
    foot.hidden = list.children.length === items.length;
    return added[0];
  }
  extend();
  return [list, foot];
}

/** A value from the data, as it is. */
function dataValue(value) {
  if (value === null || value === undefined) return h("span.absent", "missing");
  if (value === "(hidden)") return h("span.absent", "hidden");
  return h("span.value", typeof value === "object" ? JSON.stringify(value) : String(value));
}

/** Markup-free messages name options and commands in backticks. */
const message = (text) =>
  text.split(/`([^`\n]+)`/).map((part, place) => (place % 2 ? h("code", part) : part));
