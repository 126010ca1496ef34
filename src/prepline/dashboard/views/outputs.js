// Outputs: what was made?

const BARS_IN_CHART = 12;

const outputsView = {
  id: "outputs",
  title: "Outputs",
  icon: "cube",
  question: "What was made?",
  controls: subjectSwitch,
  render(data, params) {
    const subject = subjectOf(data, params);
    if (!subject) return nothingYet(data);
    const ofKind = (kind) => subject.outputs.filter((output) => output.kind === kind);
    const cubes = ofKind("cube").filter((output) => output.cube);
    const small = [
      ...subject.tables.filter((table) => table.split).map(splitCard),
      ...ofKind("sample")
        .filter((output) => output.details.distances)
        .map(sampleCard),
      ...subject.tables
        .flatMap((table) => stepsOf(table).map((step) => contributions(table, step)))
        .filter(Boolean),
    ];
    const cards = [
      cubes.length > 0 && cubeCard(data, cubes, params),
      small.length > 0 && h("div.grid", small),
      reductionsCard(subject),
    ].filter(Boolean);
    const none =
      !subject.withheld &&
      empty("cube", "Only tables", "There is no cube, split, sample, summary or reduction.");
    const stale = subject.outputs.filter((output) => output.stale).map(({ name }) => name);
    return [subjectNotices(data, subject), namesByState({ stale }), cards.length ? cards : none];
  },
};

const partsOf = (split) => Object.keys(split.rows).sort((a, b) => (b === "train") - (a === "train"));
const partName = (part) => (/^\d+$/.test(part) ? `Fold ${part}` : sentence(part));

function splitCard({ name, split }) {
  const parts = partsOf(split);
  const total = sum(parts, (part) => split.rows[part]);
  const about =
    parts.length > 2
      ? `${counted(total, "row")} in ${parts.length} folds`
      : parts
          .map((part) => `${whole(split.rows[part])} ${part} (${percent(split.rows[part] / total)})`)
          .join(", ");
  const heading = { title: `${name}: ${split.classes.length ? "class balance" : "split"}`, about };
  if (!split.classes.length) {
    return card(
      heading,
      barChart("Rows in each set", {
        labels: parts.map(partName),
        series: [{ name: "Rows", values: parts.map((part) => split.rows[part]) }],
        of: "Side",
      }),
    );
  }
  const share = (one, part) => (one.rows[part] ?? 0) / split.rows[part];
  const column = (part) => ({
    title: partName(part),
    numeric: true,
    value: (one) => one.rows[part] ?? 0,
    show: (rows, one) => [whole(rows), note(percent(share(one, part)))],
  });
  const drawn = split.classes.slice(0, BARS_IN_CHART);
  const series = parts.map((part) => ({
    name: partName(part),
    values: drawn.map((one) => share(one, part)),
  }));
  return card(
    heading,
    parts.length <= 2 &&
      barChart("The share of each class in each set", {
        labels: drawn.map((one) => String(one.class ?? "missing")),
        series,
        format: percent,
        numbers: false,
      }),
    dataTable(
      "Classes",
      [{ title: "Class", value: (one) => one.class, show: dataValue }, ...parts.map(column)],
      split.classes,
    ),
  );
}

/** The largest of some figures by name. */
function rankedChart(label, name, figures, format) {
  const ranked = Object.entries(figures).sort((a, b) => b[1] - a[1]);
  const drawn = ranked.slice(0, BARS_IN_CHART);
  const columns = [
    { title: "Column", value: ([column]) => column },
    { title: name, numeric: true, value: ([, figure]) => figure, show: format },
  ];
  const options = {
    labels: drawn.map(([column]) => column),
    series: [{ name, values: drawn.map(([, figure]) => figure) }],
    format,
    horizontal: true,
    numbers: false,
  };
  return (
    ranked.length > 0 && [
      barChart(label, options),
      fold(`Show all ${whole(ranked.length)}`, () => dataTable(label, columns, ranked, { search: true })),
    ]
  );
}

function sampleCard({ name, details }) {
  const about = `${whole(details.size.after)} of ${counted(details.size.before, "row")}, ${details.method}. A distance of 0 means the same as the table.`;
  return card(
    { title: `${name}: sample fidelity`, about },
    rankedChart("Distance from the table, by column", "Distance", details.distances, (value) =>
      value.toFixed(2),
    ),
  );
}

function contributions(table, { step, details }) {
  const [what, figures] =
    {
      pca: ["variance explained", details.explained],
      select_features: ["what each feature adds", details.gains],
    }[step] ?? [];
  return (
    figures &&
    card(
      { title: `${table.name}: ${what}`, about: tag(step) },
      rankedChart(sentence(what), "Share", figures, percent),
    )
  );
}

function reductionsCard({ tables, outputs }) {
  const reductions = [
    ...tables.flatMap((table) =>
      stepsOf(table).map(({ step, details }) => ({ name: table.name, by: step, ...details })),
    ),
    ...outputs.map(({ name, details }) => ({ name, by: details.method ?? details.kind, ...details })),
  ].filter(({ size, error }) => size?.unit && error?.measure);
  const saved = (share) => (share < 0 ? `${percent(-share)} larger` : meter(share));
  const columns = [
    { title: "Table", value: (one) => one.name },
    { title: "By", value: (one) => one.by, show: tag },
    {
      title: "Size",
      numeric: true,
      value: ({ size }) => size.after,
      show: (after, { size }) => fromTo(whole(size.before), `${whole(after)} ${size.unit}`),
    },
    { title: "Saved", numeric: true, value: ({ size }) => size.saved, show: saved },
    { title: "Error", numeric: true, value: ({ error }) => error.value },
    {
      title: "Measured as",
      value: ({ error }) => error.measure,
      show: (measure) => h("span.muted.value", measure),
    },
  ];
  return (
    reductions.length > 0 &&
    card(
      { title: "Reductions", about: "The size that each saved, and the error that it made" },
      dataTable("Reductions", columns, reductions),
    )
  );
}
