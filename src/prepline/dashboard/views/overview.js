// Overview: can I trust the data now?

const TABLES_ON_A_PAGE = 6;

const overviewView = {
  id: "overview",
  title: "Overview",
  icon: "gauge",
  question: "Can I trust the data now?",
  render(data) {
    if (!data.runs.length && !data.release)
      return empty("play", "Nothing has run yet", "Start the first load with ", command(data, "run"));
    const run = latestRun(data);
    const checks = run ? checksOf(data, run) : [];
    return [
      verdictBanner(data),
      overviewTiles(data, run, checks),
      runStrip(data),
      // A long list of tables needs the whole width.
      h(data.release?.tables.length > TABLES_ON_A_PAGE ? "div.stack" : "div.grid", run && attention(run, checks, data.release), releasedTables(data)),
      trends(data),
    ];
  },
};

/** A dry run says nothing about the release. */
const latestAttempt = (data) =>
  data.runs.findLast(({ status }) => status !== "running" && status !== "passed");
const missedSince = (data, run) =>
  (data.schedule?.missed ?? []).filter((due) => !run || new Date(due) > new Date(run.started_at));

function judgement(data) {
  const { release } = data;
  const attempt = latestAttempt(data);
  const seen = release
    ? ["Readers still see the release from ", age(release.published_at), "."]
    : !data.release_error && "Nothing has been published yet.";
  if (attempt && wasStopped(attempt)) {
    return {
      ...STATUSES[attempt.status],
      title: attempt.status === "blocked" ? "The latest run was blocked" : "The latest run failed",
      text: seen,
      stopped: attempt,
    };
  }
  if (attempt?.status === "partial") {
    const nothingNew = data.reports[attempt.id]?.nothing_new;
    return {
      ...STATUSES.partial,
      title: nothingNew ? "The latest run failed in part" : "The latest run was published in part",
      text: nothingNew ? seen : "Readers see the tables that it held back as they were before.",
      stopped: attempt,
    };
  }
  if (attempt?.undelivered.length)
    return {
      ...STATUSES.partial,
      title: "The release is not delivered",
      text: [`Readers of ${attempt.undelivered.join(", ")} may see an earlier one. Send it with `, command(data, "deliver")],
      stopped: attempt,
    };
  if (data.release_error)
    return {
      tone: "warn",
      shape: "alert",
      title: "The release cannot be read",
      text: "The runs below come from their records.",
    };
  if (!release)
    return {
      tone: "quiet",
      shape: "dash",
      title: "Nothing is published yet",
      text: ["Publish with ", command(data, "run")],
    };
  const missed = missedSince(
    data,
    data.runs.findLast(({ status, some_tables }) => status !== "passed" && !some_tables),
  );
  if (missed.length) {
    const title = missed.length === 1 ? "A scheduled run was missed" : "Scheduled runs were missed";
    return {
      ...STATUSES.missed,
      title,
      text: [
        "One was due ",
        age(missed.at(-1)),
        ". ",
        seen,
        " Is ",
        h("code", "prepline serve"),
        " running?",
      ],
    };
  }
  if (attempt?.status === "rolled_back")
    return {
      ...STATUSES.rolled_back,
      title: "The release was rolled back",
      text: "Readers see an earlier release until the next run publishes.",
    };
  const [failed, stale] = [stillFailing(data), staleNames(data)];
  if (failed.length)
    return {
      ...STATUSES.partial,
      title: `${counted(failed.length, "table")} failed and ${failed.length === 1 ? "has" : "have"} not run since`,
      text: "The latest run selected only other tables.",
      names: { failed, stale },
    };
  if (stale.length)
    return {
      ...TABLE_STATES.stale,
      title: `${counted(stale.length, "table is", "tables are")} stale`,
      text: ["What they read has changed. Rebuild them with ", command(data, "run")],
      names: { stale },
    };
  const run = detailedRuns(data).find(({ id }) => id === attempt?.id);
  const checks = run ? checksOf(data, run) : listChecks(release.tables, []);
  const doubts = checks.filter(({ state }) => state === "warn" || state === "error").length;
  const published = [
    "Published ",
    age(release.published_at),
    attempt?.status === "unchanged" ? ", and the latest run found nothing new." : ".",
  ];
  if (doubts)
    return {
      ...VERDICTS.warn,
      title: `Published, but ${counted(doubts, "check warns", "checks warn")}`,
      text: published,
    };
  const held = sum(release.tables, (table) => table.quarantined);
  const rest = held
    ? ` ${counted(held, "row")} that did not pass ${held === 1 ? "is" : "are"} in quarantine.`
    : "";
  return { ...VERDICTS.pass, title: "The data passed its gates", text: [published, rest] };
}

function verdictBanner(data) {
  const { tone, shape, title, text, stopped, names } = judgement(data);
  const link = (view, words) => h("a", { href: href(view, { run: stopped.id }) }, words);
  const running = data.runs.at(-1)?.status === "running" && data.runs.at(-1);
  return h(
    `section.verdict.${tone}`,
    icon(shape),
    h(
      "div.stack.tight",
      h("div", h("h2", title), h("p", [text])),
      namesByState(names ?? { ...data.reports[stopped?.id], unselected: [], stale: staleNames(data) }),
      stopped?.error ? h("pre", stopped.error) : null,
      Boolean(stopped && stopped.id in data.reports) &&
        h("p.links", link("checks", "See the checks"), link("run", "See how far it came")),
      running &&
        note(
          "A run began ",
          age(running.started_at),
          " and has not ended. If it was killed, the next run will say so.",
        ),
    ),
  );
}

function overviewTiles(data, run, checks) {
  const { release, schedule } = data;
  const counts = tally(checks);
  const others = counts.filter(([state]) => state !== "pass").map(tallyWords);
  const [held, read] = ["quarantined", "read"].map((entry) =>
    sum(release?.tables ?? [], (table) => table[entry]),
  );
  return tiles(
    ["Release", release ? age(release.published_at) : "None", release && when(release.published_at)],
    run && [
      "Latest attempt",
      STATUSES[run.status].text,
      `${when(run.started_at)} · ${duration(run.seconds)}`,
    ],
    checks.length && [
      "Checks passed",
      `${whole(new Map(counts).get("pass") ?? 0)} of ${whole(checks.length)}`,
      others.join(", ") || "None failed",
    ],
    release && [
      "In quarantine",
      counted(held, "row"),
      `${percent(held / (read || 1))} of ${whole(read)} read`,
    ],
    schedule?.next && ["Next run", when(schedule.next), `${schedule.cron} · ${schedule.timezone}`],
  );
}

const MOST_ITEMS_FOR_ATTENTION = 5;

function driftItems(release) {
  return (release?.tables ?? []).flatMap((table) => {
    const drifted = table.built_by === release.id ? columnsOf(table).filter((column) => column.drifted) : [];
    if (!drifted.length) return [];
    const link = h(
      "a",
      { href: href("columns", { table: table.name }) },
      `${counted(drifted.length, "column")} drifted since the previous load`,
    );
    const names = clipped(drifted.map(({ name }) => name).join(", "), 120);
    return h("li.warn", h("span.toned", icon("bars")), h("div", link, note(`${table.name} · ${names}`)));
  });
}

function attention(run, checks, release) {
  const failures = checks.filter(isFailure);
  const item = (check) =>
    h(
      `li.${VERDICTS[check.state].tone}`,
      h(
        "span.toned",
        { role: "img", "aria-label": VERDICTS[check.state].text },
        icon(VERDICTS[check.state].shape),
      ),
      h(
        "div",
        h("a", { href: href("checks", { check: check.key }) }, check.description),
        " ",
        novelty(check),
        note(check.owner, finding(check)),
      ),
    );
  // The warning of a check repeats its description.
  const remarks = run.warnings.filter((text) => !failures.some((check) => text.includes(check.description)));
  const drift = driftItems(release);
  const remark = (text) =>
    h("li.quiet", h("span.toned", icon("info")), h("p.small", message(clipped(text, 240))));
  const items = [
    ...failures.slice(0, MOST_ITEMS_FOR_ATTENTION).map(item),
    ...drift,
    ...remarks.map(remark),
  ].slice(0, MOST_ITEMS_FOR_ATTENTION);
  const more = failures.length + drift.length + remarks.length - items.length;
  return card(
    { title: "Needs a look", about: "From the latest run" },
    items.length ? h("ul.items", items) : note("No check failed, and no warning is shown."),
    more > 0 &&
      note(
        `${whole(more)} more under `,
        h("a", { href: "#checks" }, "Checks"),
        " and ",
        h("a", { href: "#run" }, "Run"),
        ".",
      ),
  );
}

function releasedTables(data) {
  const { release } = data;
  if (!release?.tables.length) return null;
  const count = (title, entry) => ({ title, numeric: true, value: (table) => table[entry] });
  const name = {
    title: "Table",
    value: (table) => table.name,
    show: (table) => h("a", { href: href("columns", { table }) }, table),
  };
  const used = ["added", "quarantined", "merged", "filtered"].filter((entry) =>
    release.tables.some((table) => table[entry]),
  );
  const state = {
    title: "State",
    value: (table) => statesOf(data, table).map((one) => TABLE_STATES[one].text).join(" "),
    show: (_, table) => h("div.row", statesOf(data, table).map(stateBadge)),
  };
  const rank = (table) => [...Object.keys(TABLE_STATES), undefined].indexOf(statesOf(data, table)[0]);
  const columns = [
    name,
    release.tables.some(state.value) && state,
    count("Read", "read"),
    ...used.map((entry) => count(sentence(entry), entry)),
    count("Kept", "kept"),
  ];
  return card(
    { title: "Tables in the release", about: "Every row that was read is accounted for" },
    dataTable("Tables", columns, release.tables.toSorted((a, b) => rank(a) - rank(b)), { pageSize: TABLES_ON_A_PAGE, search: true }),
  );
}

function trends(data) {
  const runs = detailedRuns(data).filter(({ status, some_tables }) => status === "published" && !some_tables);
  if (runs.length < 2) return null;
  const places = { ...alongRuns(runs), height: 140 };
  const totals = (entry) => runs.map((run) => sum(run.tables, (table) => table[entry]));
  const trend = (draw, name, values, options) =>
    h(
      "div.stack.tight",
      h("h3", name),
      draw(`${name}, by run`, { ...places, series: [{ name, values, ...options }], ...options }),
    );
  return card(
    { title: "Trends", about: `The latest ${runs.length} runs that published all tables` },
    h(
      "div.thirds",
      trend(lineChart, "Rows kept", totals("kept"), { axisFormat: compact }),
      totals("quarantined").some(Boolean) &&
        trend(barChart, "Rows in quarantine", totals("quarantined"), {
          colour: "series-2",
          axisFormat: compact,
        }),
      trend(
        barChart,
        "Duration",
        runs.map((run) => run.seconds),
        {
          colour: "series-4",
          format: duration,
          axisFormat: (seconds) => (seconds ? duration(seconds) : "0"),
        },
      ),
    ),
  );
}
