// Checks: what failed, and is it new?

const MARKS_IN_HISTORY = 20;

const checksView = {
  id: "checks",
  title: "Checks",
  icon: "shield",
  question: "What failed, and is it new?",
  controls: runPicker,
  badge(data) {
    const failures = latestRun(data) ? checksOf(data, latestRun(data)).filter(isFailure) : [];
    return (
      failures.length > 0 &&
      badge(VERDICTS[failures[0].state].tone, [whole(failures.length), h("span.unseen", " did not pass")])
    );
  },
  render(data, params) {
    const run = chosenRun(data, params);
    if (!run) return nothingYet(data);
    const all = checksOf(data, run);
    if (!all.length)
      return empty(
        "shield",
        "No check was made",
        wasStopped(run) ? "The run ended before its first gate." : "This run passed no gate.",
      );
    const owners = unique(all.map((check) => check.owner));
    const owner = owners.includes(params.table) ? params.table : null;
    const checks = all.filter((check) => !owner || check.owner === owner);
    const state = checks.some((check) => check.state === params.show) ? params.show : null;
    const option = ([one, count]) => [
      one,
      [
        h(`span.toned.row.${VERDICTS[one].tone}`, icon(VERDICTS[one].shape)),
        `${VERDICTS[one].text} ${whole(count)}`,
      ],
    ];
    const filters = h(
      "div.spread",
      switches(
        "Verdict",
        [[null, `All ${whole(checks.length)}`], ...tally(checks).map(option)],
        state,
        (show) => go({ show, check: null }),
      ),
      owners.length > 1 &&
        picker("Table", [[null, "All"], ...owners.map((name) => [name, name])], owner, (table) =>
          go({ table, check: null }),
        ),
    );
    const shown = checks.filter((check) => !state || check.state === state);
    const opened = shown.find((check) => String(check.key) === params.check) ?? shown.find(isFailure);
    return [
      withheldNotice(run),
      filters,
      growing("div.checks", shown, (check) => checkRow(check, run, check === opened), 40),
    ];
  },
};

/** The height of a mark tells its verdict, as its colour does. */
function historyMarks(history) {
  const recent = history.slice(-MARKS_IN_HISTORY);
  const mark = ({ run, check }) =>
    h(`span.${check.state}.${VERDICTS[check.state].tone}`, {
      title: `${VERDICTS[check.state].text} · ${when(run.started_at)}`,
    });
  const passes = recent.filter(({ check }) => check.state === "pass").length;
  return h(
    "span.marks",
    { role: "img", "aria-label": `Passed in ${passes} of its last ${counted(recent.length, "run")}` },
    recent.map(mark),
  );
}

function checkRow(check, run, open) {
  const summary = [
    h("span", markOf(VERDICTS[check.state])),
    h(
      "span.what",
      h("strong", check.description),
      " ",
      novelty(check),
      h("span.muted.small", `${check.owner} · ${check.gate}`, finding(check)),
    ),
    historyMarks(check.history),
  ];
  return lazyDetails(
    isFailure(check) ? "details.check" : "details.check.calm",
    summary,
    () => checkDetails(check, run),
    open,
  );
}

function checkDetails(check, run) {
  const lastPass = check.history.findLast((entry) => entry.check.state === "pass");
  const toQuarantine = check.state === "sifted" && [
    " ",
    h("a", { href: href("quarantine", { run: run.id, table: check.owner }) }, "See the rows"),
  ];
  const told = facts([
    ["Expected", check.description],
    check.observed && ["Observed", message(check.observed)],
    VERDICTS[check.state].effect && ["Effect", [VERDICTS[check.state].effect, toQuarantine]],
    check.state === "pass" && [
      "If it fails",
      { block: "The run stops.", quarantine: "The failing rows are quarantined.", warn: "The run warns." }[
        check.on_fail
      ],
    ],
    check.state !== "pass" && [
      "Last passed",
      lastPass ? when(lastPass.run.started_at) : "Not in the runs shown",
    ],
    check.kept && ["Made", "When the table was last built; it has not changed since."],
  ]);
  const { sample } = check;
  const rows =
    sample &&
    h(
      "div.stack.tight",
      h("h3", "The first rows that fail"),
      valuesTable("Failing rows", sample.columns, sample.rows, { pageSize: 5 }),
    );
  return [h("div.grid", told, checkTrend(check)), rows];
}

function checkTrend({ history }) {
  const along = (field) => history.map(({ check }) => check[field] ?? null);
  const known = (field) => along(field).filter((value) => value !== null).length > 1;
  const places = { ...alongRuns(history.map(({ run }) => run)), height: 170 };
  if (known("value")) {
    const bounds = [
      ["low", "Least allowed"],
      ["high", "Most allowed"],
    ].filter(([field]) => known(field));
    const series = [
      { name: "Observed", values: along("value") },
      ...bounds.map(([field, name]) => ({ name, values: along(field), colour: "series-4" })),
    ];
    return lineChart("The observed value, by run", { ...places, series, fromZero: false });
  }
  if (!known("failing_rows") || !along("failing_rows").some(Boolean)) return null;
  const series = [{ name: "Failing rows", values: along("failing_rows"), colour: "series-2" }];
  return h(
    "div.stack.tight",
    h("h3", "Failing rows, by run"),
    barChart("Failing rows, by run", { ...places, series }),
  );
}
