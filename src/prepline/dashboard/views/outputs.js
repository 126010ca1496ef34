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
    return [subjectNotices(data, subject), cards.length ? cards : none];
  },
};

const sidesOf = (split) => Object.keys(split.rows).sort((a, b) => (b === "train") - (a === "train"));
const sideName = (side) => (/^\d+$/.test(side) ? `Fold ${side}` : sentence(side));

function splitCard({ name, split }) {
  const sides = sidesOf(split);
  const total = sum(sides, (side) => split.rows[side]);
  const about =
    sides.length > 2
      ? `${counted(total, "row")} in ${sides.length} folds`
      : sides
          .map((side) => `${whole(split.rows[side])} ${side} (${percent(split.rows[side] / total)})`)
          .join(", ");
  const heading = { title: `${name}: ${split.classes.length ? "class balance" : "split"}`, about };
  if (!split.classes.length) {
    return card(
      heading,
      barChart("Rows on each side", {
        labels: sides.map(sideName),
        series: [{ name: "Rows", values: sides.map((side) => split.rows[side]) }],
        of: "Side",
      }),
    );
  }
  const share = (one, side) => (one.rows[side] ?? 0) / split.rows[side];
  const column = (side) => ({
    title: sideName(side),
    numeric: true,
    value: (one) => one.rows[side] ?? 0,
    show: (rows, one) => [whole(rows), note(percent(share(one, side)))],
  });
  const drawn = split.classes.slice(0, BARS_IN_CHART);
  const series = sides.map((side) => ({
    name: sideName(side),
    values: drawn.map((one) => share(one, side)),
  }));
  return card(
    heading,
    sides.length <= 2 &&
      barChart("The share of each class on each side", {
        labels: drawn.map((one) => String(one.class ?? "missing")),
        series,
        format: percent,
        numbers: false,
      }),
    dataTable(
      "Classes",
      [{ title: "Class", value: (one) => one.class, show: dataValue }, ...sides.map(column)],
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
