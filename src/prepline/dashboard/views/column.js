// One column: its distribution before and after the steps, and what each step did and learned.

const SIDE_NAMES = { before: "As read", after: "Published" };
const spellingOf = (form) => ({ day, instant, number })[form] ?? String;

function columnPanel(column) {
  const sides = (column.same ? ["after"] : Object.keys(SIDE_NAMES))
    .filter((side) => column[side])
    .map((side) => ({ ...column[side], side, title: SIDE_NAMES[side] }));
  const about = unique(sides.map((side) => side.type)).join(" → ");
  const sample =
    column.sampled &&
    note(
      `Chart and figures come from a seeded sample of ${counted(sides[0].rows, "row")}. The counts of steps are exact.`,
    );
  return card(
    { title: column.name, about, aside: column.drifted && badge("warn", "Drifted", "alert") },
    sides.length > 0 && [distributions(column, sides), sideFigures(sides), sample, driftFacts(column)],
    column.work.length > 0 ? h("ol.work-list", column.work.map(stepWork)) : note(originOf(column)),
  );
}

function originOf({ before, after, joinedFrom }) {
  if (joinedFrom) return `It came with the join of ${joinedFrom}.`;
  if (!before) return "A step made it, or gave it this name.";
  return after ? "No step counted a change in it." : "A step dropped it, or gave it another name.";
}

function binLabels({ bins, form }) {
  const spell = spellingOf(form);
  if (bins.values)
    return { labels: [...bins.values.map((value) => spell(value) || "(empty)"), "(all others)"] };
  // Close cuts of large numbers need all their digits.
  const cuts =
    unique(bins.cuts.map(spell)).length === bins.cuts.length ? bins.cuts.map(spell) : bins.cuts.map(String);
  const labels = [
    `below ${cuts[0]}`,
    ...cuts.slice(1).map((cut, place) => `${cuts[place]} to ${cut}`),
    `${cuts.at(-1)} and above`,
  ];
  return {
    labels,
    ticks: [`< ${cuts[0]}`, ...cuts].map((tick) => (form === "instant" ? tick.slice(0, -3) : tick)),
  };
}

function distribution(name, sides) {
  const [{ bins, form }] = sides;
  if (bins.values?.length === 0)
    return note(`${sides.map((side) => side.title).join(" and ")}: no value occurs twice.`);
  const { labels, ticks } = binLabels(sides[0]);
  const length =
    bins.values && sides.every(({ counts }) => !counts.at(-1)) ? labels.length - 1 : labels.length;
  const series = sides.map(({ title, side, counts, rows }) => ({
    name: title,
    values: counts.slice(0, length).map((count) => count / rows),
    hatched: side === "before",
    colour: side === "before" ? "series-4" : "series-1",
  }));
  const label = `The share of rows by ${name}: ${sides.map((side) => side.title.toLowerCase()).join(" and ")}`;
  return barChart(label, {
    labels: labels.slice(0, length),
    ticks,
    series,
    format: percent,
    horizontal: form === "text",
    of: name,
  });
}

function distributions(column, sides) {
  if (column.left_out === "hidden")
    return notice("quiet", "Values of this column are not shown, as they may be sensitive.", "lock");
  if (column.left_out) return note("The page has no room for this column's distribution.");
  const drawn = sides.filter((side) => side.bins);
  if (!drawn.length) return note("There is no value to draw.");
  if (unique(drawn.map(({ bins }) => JSON.stringify(bins))).length === 1)
    return distribution(column.name, drawn);
  return drawn.map((side) => h("div.stack.tight", h("h3", side.title), distribution(column.name, [side])));
}

function sideFigures(sides) {
  const figure = (title, value) =>
    sides.some((side) => value(side) !== undefined) && { title, numeric: true, value };
  const ranged = (title, place) =>
    figure(title, ({ range, form }) => range && spellingOf(form)(range[place]));
  const columns = [
    { title: "Values", value: (side) => side.title, show: (title) => h("span.value", title) },
    figure("Missing", (side) => percent(missingShare(side) ?? 0)),
    figure("Distinct", (side) => side.distinct),
    ranged("Least", 0),
    ranged("Median", 1),
    ranged("Greatest", 2),
  ];
  return dataTable("Figures", columns, sides);
}

function driftFacts({ moved, driftFromLearned, before, after }) {
  if (!moved && driftFromLearned === undefined) return null;
  const distance = (value) => meter(value, `${value.toFixed(2)} of 1`);
  const nulls = moved && unique([moved, before ?? after].map((side) => percent(missingShare(side))));
  return facts([
    moved && ["Drift from the previous load", distance(moved.distance)],
    nulls?.length > 1 && ["Missing, then and now", fromTo(...nulls)],
    driftFromLearned !== undefined && ["Drift from what was learned", distance(driftFromLearned)],
  ]);
}

function stepWork({ step, method, counts, learned, examples }) {
  const tallies = Object.entries(counts).filter(([label, count]) => count || label === "changed");
  return h(
    "li.stack.tight",
    h(
      "div.spread",
      h("h3", step, method && h("span.muted", ` · ${method}`)),
      h(
        "div.row",
        tallies.map(([label, count]) => badge("quiet", `${whole(count)} ${spaced(label)}`)),
      ),
    ),
    examples && note(`Such as ${examples}`),
    (learned ?? null) !== null && learnedValue(learned),
  );
}

/** Whatever JSON a step learned: mappings as pairs, lists of values on a line, and other lists by lines. */
function learnedValue(value) {
  const isPlain = (item) => item === null || typeof item !== "object";
  if (isPlain(value)) return h("span", value === null ? "missing" : number(value));
  if (!Array.isArray(value)) {
    const entries = Object.entries(value);
    const inline = entries
      .filter(([, item]) => isPlain(item))
      .map(([key, item]) => chip(h("span.muted", key), learnedValue(item)));
    const nested = entries
      .filter(([, item]) => !isPlain(item))
      .map(([key, item]) => [key, learnedValue(item)]);
    return h(
      "div.stack.tight",
      inline.length > 0 && h("div.row", inline),
      nested.length > 0 && facts(nested),
    );
  }
  if (value.every(isPlain))
    return h("span", value.map((item) => (item === null ? "missing" : number(item))).join("  ·  ") || "none");
  return h(
    "div",
    value.map((item) => h("div", learnedValue(item))),
  );
}
