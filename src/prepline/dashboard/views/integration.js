// Integration: was the merge right?

const integrationView = {
  id: "integration",
  title: "Integration",
  icon: "merge",
  question: "Was the merge right?",
  controls: subjectSwitch,
  render(data, params) {
    const subject = subjectOf(data, params);
    if (!subject) return nothingYet(data);
    if (subject.withheld) return subjectNotices(data, subject);
    const sections = subject.tables.map(integrationOf).filter(Boolean);
    const none = empty(
      "merge",
      "Nothing was merged",
      message("No table has a step such as `join`, `align`, `dedupe`, `match`, `fuse` or `drop_redundant`."),
    );
    return [subjectNotices(data, subject), sections.length ? sections : none];
  },
};

const section = (title, ...body) => h("section.stack", h("h2.section", icon("table"), title), body);

function integrationOf(table) {
  const named = (name) =>
    stepsOf(table).filter(({ step, details }) => step === name && Object.keys(details).length);
  const each = (name, draw) => named(name).map(({ details }) => draw(details));
  const duplicates = stepsOf(table).filter(({ step }) => step === "dedupe");
  const pairs = [each("align", columnMatches), each("match", entitySizes)].flat();
  const cards = [
    pairs.length > 0 && h("div.grid", pairs),
    each("match", borderlinePairs),
    each("fuse", conflicts),
    named("join").length + duplicates.length > 0 && joinsCard(named("join"), duplicates),
    each("drop_redundant", redundancy),
  ]
    .flat()
    .filter(Boolean);
  return cards.length > 0 && section(table.name, cards);
}

function columnMatches({ evidence, doubtful }) {
  const pairs = [...doubtful, ...evidence.map((pair) => ({ ...pair, merged: true }))];
  const columns = [
    {
      title: "Columns",
      value: (pair) => pair.columns.join(" "),
      show: (_, pair) => h("span.value", pair.columns.join(pair.merged ? " = " : " ≟ ")),
    },
    {
      title: "Verdict",
      value: (pair) => pair.merged,
      show: (merged) => (merged ? badge("good", "Merged", "tick") : badge("warn", "In doubt", "alert")),
    },
    { title: "Names", value: (pair) => pair.names },
    { title: "Shared values", numeric: true, value: (pair) => pair.shared_values, show: percent },
    { title: "Likeness", numeric: true, value: (pair) => pair.likeness, show: percent },
  ];
  const about = `${counted(evidence.length, "pair")} merged, ${whole(doubtful.length)} in doubt and left apart`;
  return card(
    { title: "Column matches", about },
    pairs.length > 0 && dataTable("Column matches", columns, pairs),
  );
}

function entitySizes({ entities, entity_sizes: sizes, pairs_compared: compared, comparisons }) {
  const rows = sum(sizes, (size) => size.rows * size.entities);
  const series = [{ name: "Entities", values: sizes.map((size) => size.entities) }];
  const fields = [
    ["Column", "column"],
    ["Compared as", "compared_as"],
    ["Agreement", "level"],
  ].map(([title, field]) => ({ title, value: (one) => one[field] }));
  const weights = () =>
    dataTable(
      "Weights",
      [...fields, { title: "Bits", numeric: true, value: (one) => one.weight }],
      comparisons,
    );
  return card(
    {
      title: "Entity sizes",
      about: `${counted(rows, "row")} are ${counted(entities, "entity", "entities")}, from ${counted(compared, "pair")} compared`,
    },
    barChart("Entities by their number of rows", {
      labels: sizes.map((size) => counted(size.rows, "row")),
      series,
      height: 150,
      of: "Size",
    }),
    comparisons.length > 0 && fold("Show the match weights", weights),
  );
}

function borderlinePairs({ borderline, borderline_pairs: count, threshold }) {
  const title = "Borderline pairs";
  if (!borderline.length)
    return notice("good", `No pair of rows is borderline: all are far from the threshold of ${threshold}.`);
  const compared = Object.keys(borderline[0])
    .filter((key) => key.startsWith("left_"))
    .map((key) => key.slice("left_".length));
  const both = (field) => ({
    title: field,
    value: (pair) => pair[`left_${field}`],
    show(left, pair) {
      const right = pair[`right_${field}`];
      return left === right
        ? h("span.muted", dataValue(left))
        : h("div.differs", dataValue(left), dataValue(right));
    },
  });
  const columns = [
    {
      title: "Verdict",
      value: (pair) => pair.matched,
      show: (matched) => (matched ? badge("info", "One entity", "merge") : badge("quiet", "Apart", "dash")),
    },
    { title: "Probability", numeric: true, value: (pair) => pair.probability, show: percent },
    ...compared.map(both),
  ];
  const about = `The ${whole(borderline.length)} of ${whole(count)} nearest to the threshold of ${threshold}. A pair below it may still be linked through other rows. Where the two rows differ, both values are shown.`;
  return card({ title, about }, dataTable(title, columns, borderline, { pageSize: 6 }));
}

function conflicts({ conflicts: found, fused }) {
  const example = ({ values, chosen }) => h("div", values, h("span.muted", " → "), h("strong", chosen));
  const examples = (_, [, { examples: some = [] }]) =>
    some[0]?.chosen === "(hidden)" ? dataValue("(hidden)") : some.map(example);
  const columns = [
    { title: "Column", value: ([name]) => name },
    { title: "Rule", value: ([, conflict]) => conflict.rule, show: tag },
    {
      title: "Entities that disagree",
      numeric: true,
      value: ([, conflict]) => conflict.entities,
      show: (count) => meter(count / fused, whole(count)),
    },
    {
      title: "Values, and the one chosen",
      value: () => "",
      show: (...cell) => h("div.examples", examples(...cell)),
    },
  ];
  const entries = Object.entries(found);
  const about = `${counted(fused, "entity was", "entities were")} fused from several rows${entries.length ? "" : ", which all agreed"}`;
  return card({ title: "Conflicts", about }, entries.length > 0 && dataTable("Conflicts", columns, entries));
}

function joinsCard(joins, duplicates) {
  const unmatched = (count) =>
    count ? badge("warn", counted(count, "row"), "alert") : badge("good", "None", "tick");
  const columns = [
    { title: "With", value: (join) => join.details.with },
    { title: "On", value: (join) => join.details.keys.join(", ") },
    { title: "Brings", value: (join) => clipped(join.details.columns.join(", "), 120) },
    { title: "Unmatched", value: (join) => join.details.unmatched, show: unmatched },
    { title: "Rows added", numeric: true, value: (join) => join.added },
  ];
  const about =
    duplicates.length > 0 &&
    `${counted(
      sum(duplicates, (step) => step.merged),
      "duplicate row",
    )} removed`;
  const title = joins.length ? (about ? "Joins and duplicates" : "Joins") : "Duplicates";
  return card({ title, about }, joins.length > 0 && dataTable("Joins", columns, joins));
}

const MEASURES_OF_ASSOCIATION = {
  pearson: "Pearson",
  cramers_v: "Cramér's V",
  correlation_ratio: "correlation ratio",
  copy: "a copy",
};
const COLUMNS_IN_HEAT_MAP = 10;

function redundancy({ dropped, correlations, chi_square: categories, correlation_ratios: ratios }) {
  const gone = Object.entries(dropped);
  const lost = (a, b) => dropped[a]?.like === b || dropped[b]?.like === a;
  const pairs = [
    ...[...correlations, ...categories, ...ratios].map((pair) => ({
      columns: pair.columns,
      value: pair.pearson ?? pair.cramers_v ?? pair.correlation_ratio,
    })),
    ...gone.map(([name, { like, strength }]) => ({ columns: [like, name], value: strength })),
  ].sort((a, b) => lost(...b.columns) - lost(...a.columns) || Math.abs(b.value) - Math.abs(a.value));
  const names = unique(pairs.flatMap((pair) => pair.columns)).slice(0, COLUMNS_IN_HEAT_MAP);
  const strength = (a, b) => pairs.find(({ columns }) => columns.includes(a) && columns.includes(b))?.value;
  const columns = [
    { title: "Dropped", value: ([name]) => name },
    { title: "Repeats", value: ([, why]) => why.like },
    { title: "By", value: ([, why]) => MEASURES_OF_ASSOCIATION[why.method] },
    { title: "Strength", numeric: true, value: ([, why]) => why.strength, show: (value) => value.toFixed(3) },
  ];
  const map = names.length > 1 && heatMap("Strength of association", names, strength, lost);
  return card(
    {
      title: "Redundancy",
      about: `${counted(gone.length, "column")} dropped. A frame marks a pair of which one column was dropped. A dot marks a pair that is not among the strongest.`,
    },
    h("div.beside", map, gone.length > 0 && dataTable("Dropped columns", columns, gone)),
  );
}
