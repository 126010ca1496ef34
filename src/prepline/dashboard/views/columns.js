// Columns: what did the steps do?

const columnsView = {
  id: "columns",
  title: "Columns",
  icon: "bars",
  question: "What did the steps do?",
  controls(data, params) {
    const tables = subjectOf(data, params)?.tables ?? [];
    const names = tables.map(({ name }) => [name, name]);
    const choose = (table) => go({ table, column: null });
    return [
      subjectSwitch(data, params),
      tables.length > 1 && picker("Table", names, chosenTable(tables, params).name, choose),
    ];
  },
  render(data, params) {
    const subject = subjectOf(data, params);
    if (!subject?.tables.length) return nothingYet(data);
    const table = chosenTable(subject.tables, params);
    const top = [
      subjectNotices(data, { ...subject, withheld: subject.withheld || Boolean(table.withheld) }),
      subject.published && tableCard(data, table),
    ];
    const columns = columnsOf(table);
    if (!columns.length)
      return [
        top,
        empty("bars", "No step touched a column", "Distributions come with a release."),
      ];
    const interest = (column) =>
      column.drifted ? Infinity : column.work.length + column.changed / (table.read + 1);
    const chosen =
      columns.find(({ name }) => name === params.column) ??
      columns.reduce((a, b) => (interest(b) > interest(a) ? b : a));
    const panel = h("div.panel", columnPanel(chosen));
    return [
      top,
      columnTiles(table, columns),
      h("div.master", columnList(data, table, columns, chosen, panel), panel),
      learnedAsAWhole(table),
    ];
  },
};

function chosenTable(tables, params) {
  return (
    tables.find(({ name }) => name === params.table) ??
    tables.reduce((a, b) => (stepsOf(b).length > stepsOf(a).length ? b : a))
  );
}

/** Each column with the steps that worked on it. */
function columnsOf(table) {
  const steps = stepsOf(table).map((step, place) => ({ ...step, learned: table.learned?.[place] }));
  const touched = unique(steps.flatMap((step) => Object.keys(step.counts))).map((name) => ({ name }));
  return (table.columns ?? touched).map((column) => {
    const work = steps
      .filter((step) => column.name in step.counts || column.name in (step.learned?.columns ?? {}))
      .map((step) => ({
        step: step.step,
        method: step.learned?.method,
        counts: step.counts[column.name] ?? {},
        learned: step.learned?.columns[column.name],
        examples: step.details[column.name]?.such_as,
      }));
    const joinedFrom = steps.find(
      ({ step, details }) => step === "join" && details.columns?.includes(column.name),
    )?.details.with;
    return {
      ...column,
      work,
      joinedFrom,
      sampled: table.sampled,
      driftFromLearned: table.drift[column.name],
      changed: sum(work, ({ counts }) => counts.changed ?? 0),
    };
  });
}

const missingShare = (side) => (side?.rows ? side.gaps / side.rows : null);
const fromTo = (before, after) => [h("span.muted", before, " → "), after];

function columnTiles(table, columns) {
  const changed = [
    "Cells changed",
    whole(sum(columns, (column) => column.changed)),
    `in ${counted(columns.filter((column) => column.changed).length, "column")}`,
  ];
  if (!table.columns) return tiles(changed);
  const sides = ["before", "after"].map((side) => columns.map((column) => column[side]).filter(Boolean));
  const nulls = sides.map((side) =>
    percent(sum(side, (one) => one.gaps) / (sum(side, (one) => one.rows) || 1)),
  );
  const drifted = columns.filter((column) => column.drifted);
  const compared = columns.some((column) => column.moved);
  return tiles(
    [
      "Columns",
      fromTo(...sides.map((side) => whole(side.length))),
      `${whole(columns.filter((column) => !column.before).length)} new, ${whole(columns.filter((column) => !column.after).length)} gone`,
    ],
    ["Missing", fromTo(...nulls), "of all cells"],
    changed,
    [
      "Drift",
      compared ? (drifted.length ? counted(drifted.length, "column") : "None") : "–",
      compared ? "since the previous load" : "No earlier load to compare",
    ],
  );
}

function columnList(data, table, columns, chosen, panel) {
  function pick(event, column) {
    // Only the panel is redrawn, so that the list keeps its search, order and page.
    event.preventDefault();
    chosen = column;
    history.replaceState(null, "", event.currentTarget.href);
    document.querySelector(".master [aria-current]")?.removeAttribute("aria-current");
    event.currentTarget.setAttribute("aria-current", "true");
    fill(panel, columnPanel(column)).scrollIntoView({ block: "nearest" });
  }
  const name = (text, column) => [
    h(
      "a",
      {
        href: hrefWith({ column: text }),
        "aria-current": column === chosen ? "true" : null,
        onclick: (event) => pick(event, column),
      },
      text,
    ),
    " ",
    column.drifted && badge("warn", "drift", "alert"),
    table.columns && !column.before && badge("info", "new"),
    table.columns && !column.after && badge("quiet", "gone"),
  ];
  const nulls = (_, column) => {
    const shares = unique(
      [column.before, column.after]
        .map(missingShare)
        .filter((share) => share !== null)
        .map(percent),
    );
    return shares.length > 1
      ? fromTo(...shares)
      : h(shares[0] === "0%" ? "span.muted" : "span", shares[0] ?? "–");
  };
  const shape = (_, column) => {
    const { counts, bins } = column.after ?? column.before;
    if (column.left_out === "hidden") return h("span.row.muted.small", icon("lock"), "hidden");
    return counts && (bins.cuts ?? bins.values).length
      ? sparkBars(`The shape of ${column.name}`, bins.cuts ? counts : counts.slice(0, -1), { width: 80 })
      : null;
  };
  const fields = [
    { title: "Column", value: (column) => column.name, show: name },
    table.columns && { title: "Shape", value: (column) => (column.after ?? column.before).type, show: shape },
    table.columns && {
      title: "Missing",
      numeric: true,
      value: (column) => missingShare(column.after ?? column.before),
      show: nulls,
    },
    {
      title: "Changed",
      numeric: true,
      value: (column) => column.changed,
      show: (count) => (count ? whole(count) : h("span.muted", "–")),
    },
  ];
  const about = table.columns
    ? [table.whole ? "As built by " : "The rows that arrived with ", runLink(data, table.built_by)]
    : "Distributions come with a release.";
  return card(
    { title: table.name, about },
    dataTable("columns", fields, columns, { pageSize: 20, search: true, reveal: chosen }),
  );
}

function learnedAsAWhole(table) {
  const steps = stepsOf(table)
    .map((step, place) => [step.step, table.learned?.[place]?.whole])
    .filter(([, learned]) => learned);
  return (
    steps.length > 0 &&
    card(
      "Learned from several columns together",
      steps.map(([step, learned]) => fold(step, () => learnedValue(learned))),
    )
  );
}
