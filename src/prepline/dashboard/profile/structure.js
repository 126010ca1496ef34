// How the columns are related: keys, hierarchies, dependencies and correlations.

const MEASURES = { pearson: "Pearson's r", cramers_v: "Cramér's V", correlation_ratio: "Correlation ratio" };
const MOST_IN_HEAT_MAP = 14;

const chain = (names, sign) => h("div.row", names.map((name, place) => [place > 0 && sign && h("span.muted", sign), columnLink(name)]));

const structureView = {
  id: "structure",
  title: "Structure",
  icon: "flow",
  question: "Which columns identify rows, determine others, or are correlated?",
  render: (table) => [
    h("div.grid", keysCard(table), hierarchiesCard(table)),
    h("div.grid", dependenciesCard(table), nearDependenciesCard(table)),
    correlationsCard(table),
  ],
};

function keysCard({ keys, keys_without_duplicates: later, duplicates }) {
  const about = duplicates ? "Unique and without missing values, once the duplicate rows are gone." : "Unique and without missing values in all rows.";
  const found = [...keys, ...later];
  return card({ title: "Candidate keys", about }, found.length ? growing("div.stack.tight", found, (key) => chain(key, "+"), 8) : note("None was found."));
}

function hierarchiesCard({ hierarchies }) {
  const body = hierarchies.length ? growing("div.stack.tight", hierarchies, (levels) => chain(levels, "<"), 8) : note("None was found.");
  return card({ title: "Hierarchies", about: "From fine to coarse. Each member lies in one member of the next level." }, body);
}

function dependenciesCard({ dependencies }) {
  const groups = [...Map.groupBy(dependencies, (one) => one.determinant)].map(([name, own]) => [name, own.map((one) => one.dependent)]);
  const columns = [
    { title: "Column", value: ([name]) => name, show: columnLink },
    { title: "Settles", value: ([, settled]) => settled.join(" "), show: (_, [, settled]) => chain(settled) },
  ];
  const body = groups.length ? dataTable("Dependencies", columns, groups, { pageSize: 8 }) : note("None was found.");
  return card({ title: "Dependencies", about: "These hold in every row." }, body);
}

function nearDependenciesCard({ near_dependencies: near }) {
  const columns = [
    { title: "Column", value: (one) => one.determinant, show: columnLink },
    { title: "Settles", value: (one) => one.dependent, show: columnLink },
    { title: "Violations", numeric: true, value: (one) => one.violations },
  ];
  const body = near.length ? dataTable("Near dependencies", columns, near.toSorted((a, b) => a.violations - b.violations), { pageSize: 8 }) : note("None was found.");
  return card({ title: "Near dependencies", about: "The few rows that break them may be mistakes." }, body);
}

function correlationsCard({ correlations, columns: all }) {
  const heading = { title: "Correlations", about: "The strongest pairs, from 0.3 up, each measured on all rows that have both." };
  if (!correlations.length) return card(heading, note("No two columns are correlated that strongly."));
  const strongest = unique(correlations.flatMap((one) => one.columns)).slice(0, MOST_IN_HEAT_MAP);
  const names = all.map(({ name }) => name).filter((name) => strongest.includes(name));
  const strength = (a, b) => correlations.find(({ columns }) => columns.includes(a) && columns.includes(b))?.value;
  const columns = [
    { title: "Columns", value: (one) => one.columns.join(" "), show: (_, one) => chain(one.columns, "and") },
    { title: "Strength", value: (one) => Math.abs(one.value), show: (size, one) => meter(size, one.value.toFixed(2)) },
    { title: "Measure", value: (one) => MEASURES[one.method] },
  ];
  return card(heading, names.length > 2 && heatMap("Correlations", names, strength), dataTable("Pairs", columns, correlations, { pageSize: 8 }));
}
