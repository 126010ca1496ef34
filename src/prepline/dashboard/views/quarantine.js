// Quarantine: what must I fix?

const REASONS_ON_A_PAGE = 8;

const quarantineView = {
  id: "quarantine",
  title: "Quarantine",
  icon: "tray",
  question: "What must I fix?",
  controls: runPicker,
  badge(data) {
    const count = sum(heldBack(data, latestRun(data)), (held) => held.count);
    return count > 0 && badge("quiet", [compact(count), h("span.unseen", " rows")]);
  },
  render(data, params) {
    const run = chosenRun(data, params);
    if (!run && !data.release) return nothingYet(data);
    const all = heldBack(data, run);
    if (!all.length) return noQuarantine(run);
    const held = all.find(({ name }) => name === params.table) ?? all[0];
    const options = all.map(({ name, count }) => [name, [name, badge("quiet", whole(count))]]);
    const reason = held.reasons.some(([one]) => one === params.reason) ? params.reason : null;
    return [
      withheldNotice(held.inRelease ? data.release : run),
      all.length > 1 && switches("Table", options, held.name, (table) => go({ table, reason: null })),
      held.instead &&
        notice(
          "info",
          "The run did not write this table's quarantine. These rows are the release's.",
        ),
      !held.inRelease &&
        !tookEffect(run, held.name) &&
        notice("info", "This run did not publish the table, so these rows are not in the release's quarantine."),
      reasonsCard(held),
      heldRowsCard(data, held, reason),
    ];
  },
};

function noQuarantine(run) {
  const count = sum(run?.tables ?? [], (table) => table.quarantined);
  if (!count) return empty("tick", "Nothing is in quarantine", "No row was set aside.");
  const checks = h("a", { href: href("checks", { run: run.id }) }, "Its checks");
  return empty(
    "tray",
    "The rows were not kept",
    `The run set ${counted(count, "row")} aside, but left no record of them. `,
    checks,
    " have samples.",
  );
}

/** The release has all of its quarantined rows; any other run left only the first few in its record. */
function heldBack(data, run) {
  const { tables: released = [], quarantine = [] } = data.release ?? {};
  const inRelease = quarantine.map((held) => ({
    ...held,
    inRelease: true,
    read: released.find(({ name }) => name === held.name)?.read,
  }));
  if (!run) return inRelease;
  const own = tablesOf(data, run).flatMap((table) => {
    const isReleased = released.some(
      ({ name, built_by }) => name === table.name && built_by === table.built_by,
    );
    if (isReleased) return inRelease.filter(({ name }) => name === table.name);
    return table.quarantine
      ? [{ ...table.quarantine, name: table.name, count: table.quarantined, read: table.read }]
      : [];
  });
  const current = data.release && run.id >= data.release.id;
  const others = inRelease.filter(
    ({ name, joined }) => current && (joined || wasStopped(run) || leftOutAs(run, name)) && !own.some((held) => held.name === name),
  );
  return [...own, ...others.map((held) => ({ ...held, instead: wasStopped(run) || isHeldBack(run, held.name) }))];
}

function totalsBy(reasons, place) {
  const totals = new Map();
  reasons.forEach((entry) => totals.set(entry[place], (totals.get(entry[place]) ?? 0) + entry[2]));
  return [...totals].sort((a, b) => b[1] - a[1]);
}

function reasonsCard(held) {
  const [reasons, sources] = [0, 1].map((place) => totalsBy(held.reasons, place));
  const from = (reason) =>
    held.reasons
      .filter(([one]) => one === reason)
      .map(([, source, rows]) => `${source ?? "unknown"} ${whole(rows)}`)
      .join(" · ");
  const share = {
    title: "Share",
    numeric: true,
    value: ([, rows]) => rows / held.count,
    show: (part) => meter(part),
  };
  const rows = { title: "Rows", numeric: true, value: ([, count]) => count };
  const rule = {
    title: "Rule",
    value: ([reason]) => reason,
    show: (reason) => [
      h("a", { href: hrefWith({ reason }), "data-focus": `reason ${reason}` }, message(reason)),
      note(from(reason)),
    ],
  };
  const about = `${counted(held.count, "row")}${held.read ? `, ${percent(held.count / held.read)} of those read` : ", which could not be joined"}`;
  return h(
    "div.wide-narrow",
    card(
      { title: `${held.name}: by rule`, about },
      dataTable("rules", [rule, rows, share], reasons, { pageSize: REASONS_ON_A_PAGE }),
    ),
    card(
      "By source",
      dataTable(
        "sources",
        [{ title: "Source", value: ([source]) => source ?? "unknown" }, rows, share],
        sources,
        { pageSize: REASONS_ON_A_PAGE },
      ),
    ),
  );
}

function heldRowsCard(data, held, reason) {
  const rows = held.rows.filter((row) => reason === null || row[0] === reason);
  const reasons = [[null, "All"], ...totalsBy(held.reasons, 0).map(([one]) => [one, one])];
  const tools = (found) => downloadButton(`${held.name}-quarantine.csv`, () => [held.columns, ...found()]);
  const rest = held.inRelease
    ? [
        "For all of them: ",
        command(data, "query", `FROM quarantine.${sqlName(held.name)}`, "--format", "csv"),
      ]
    : "Only the release keeps them all.";
  const about =
    held.rows.length < held.count
      ? [`The page and its download hold ${whole(held.rows.length)} of ${whole(held.count)}. `, rest]
      : "Each row as it was when it was quarantined";
  return card(
    {
      title: "Rows",
      about,
      aside: reasons.length > 2 && picker("Rule", reasons, reason, (one) => go({ reason: one })),
    },
    valuesTable("quarantined rows", held.columns, rows, { search: true, tools }),
  );
}
