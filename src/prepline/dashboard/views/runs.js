// Choosing and linking runs, and the label and icon of each status.

const STATUSES = {
  published: { tone: "good", shape: "tick", text: "Published" },
  partial: { tone: "bad", shape: "alert", text: "Partial" },
  unchanged: { tone: "quiet", shape: "same", text: "Unchanged" },
  passed: { tone: "info", shape: "flask", text: "Dry run" },
  blocked: { tone: "bad", shape: "cross", text: "Blocked" },
  failed: { tone: "odd", shape: "bolt", text: "Failed" },
  rolled_back: { tone: "warn", shape: "undo", text: "Rolled back" },
  running: { tone: "info", shape: "play", text: "Running" },
  missed: { tone: "warn", shape: "clock", text: "Missed" },
};

const markOf = ({ tone, text, shape }) => badge(tone, text, shape);
const statusBadge = (status) => markOf(STATUSES[status]);
const wasStopped = (run) => run.status === "blocked" || run.status === "failed";
const hadFailures = (run) => wasStopped(run) || run.status === "partial";
/** Whether the release took over what this run found for a table or an output. */
const tookEffect = (run, name) =>
  ["published", "partial", "unchanged"].includes(run.status) && !leftOutAs(run, name);
const sqlName = (name) => (/^[a-z_][a-z0-9_]*$/.test(name) ? name : `"${name.replaceAll('"', '""')}"`);
const command = (data, verb, ...words) =>
  h("code", ["prepline", verb, data.file, ...words].map(shellWord).join(" "));

/** Quoted for a POSIX shell, as a value in a command that is copied must stay a value. */
function shellWord(word) {
  if (/^[\w./,=-]+$/.test(word)) return word;
  return /["$`\\!]/.test(word) ? `'${word.replaceAll("'", "'\\''")}'` : `"${word}"`;
}

/** main.js refreshes this relative time while the page is open. */
const age = (time) => h("time", { datetime: time, title: fullTime(time) }, ago(time));

const detailed = new WeakMap();

/** The runs that the page has in detail, oldest first, each with its report. */
function detailedRuns(data) {
  if (!detailed.has(data)) {
    detailed.set(
      data,
      data.runs.filter(({ id }) => id in data.reports).map((run) => ({ ...run, ...data.reports[run.id] })),
    );
  }
  return detailed.get(data);
}

const latestRun = (data) => detailedRuns(data).at(-1);
const chosenRun = (data, params) => detailedRuns(data).find(({ id }) => id === params.run) ?? latestRun(data);
const runBefore = (data, run, test) =>
  detailedRuns(data).findLast((other) => other.id < run.id && test(other));

function runLink(data, id, view = "run") {
  const run = data.runs.find((other) => other.id === id);
  const text = run ? `the run of ${when(run.started_at)}` : `run ${id}`;
  return id in data.reports ? h("a", { href: href(view, { run: id }) }, text) : text;
}

/** The x-axis of a chart with one point for each run. */
function alongRuns(runs) {
  const times = runs.map((run) => run.started_at);
  const oneDay = unique(times.map(shortDate)).length === 1;
  return { labels: times.map(when), ticks: times.map(oneDay ? clock : shortDate), of: "Run" };
}

function runPicker(data, params) {
  const [runs, latest] = [detailedRuns(data), latestRun(data)];
  if (runs.length < 2) return null;
  const options = runs.map((run) => [
    run.id,
    `${when(run.started_at)} · ${STATUSES[run.status].text}${run === latest ? " (latest)" : ""}`,
  ]);
  return picker("Run", options.reverse(), chosenRun(data, params).id, (id) =>
    go({ run: id === latest.id ? null : id }),
  );
}

/** A table as the run `built_by` built it, with the latest verdicts of its checks up to `run`. */
function asBuilt(data, run, name, built_by) {
  const own = (one) => one?.tables.find((table) => table.name === name);
  const released = releasedTable(data, name);
  const built = own(data.reports[built_by]) ?? (released?.built_by === built_by && released);
  if (!built) return null;
  // Freshness and references are checked also when nothing is built.
  const later = new Map(
    detailedRuns(data)
      .filter((one) => one.id > built_by && (one === run || (one.id < run.id && tookEffect(one, name))))
      .flatMap((one) =>
        (own(one)?.unchanged ? own(one).stages : [])
          .flatMap(({ checks }) => checks)
          .map((check) => [check.key, { ...check, fresh: one === run }]),
      ),
  );
  const known = new Set(built.stages.flatMap(({ checks }) => checks).map(({ key }) => key));
  const added = [...later.values()].filter(({ key }) => !known.has(key));
  const stages = built.stages.map((stage, place) => ({
    ...stage,
    checks: [...stage.checks.map((check) => later.get(check.key) ?? check), ...(place ? [] : added)],
  }));
  return { ...built, stages, unchanged: true, built_by };
}

/** The run that built the table as the release had it after `run`. */
function builderOf(data, run, name) {
  const released = releasedTable(data, name);
  if (released && released.built_by < run.id) return released.built_by;
  const own = (one) => one.tables.find((table) => table.name === name);
  const earlier = runBefore(data, run, (one) => tookEffect(one, name) && own(one));
  return earlier && (own(earlier).built_by ?? earlier.id);
}

/**
 * A run's tables. One that it left unchanged or did not select is shown as it was last built; a rollback has those
 * that it restored.
 */
function tablesOf(data, run) {
  if (run.status === "rolled_back" && run.id === data.release?.id)
    return data.release.tables.map((table) => ({ ...table, unchanged: true }));
  const own = run.tables.map((table) =>
    table.unchanged ? (asBuilt(data, run, table.name, table.built_by) ?? table) : { ...table, built_by: run.id },
  );
  const others = run.unselected.map((name) => asBuilt(data, run, name, builderOf(data, run, name)));
  return [...own, ...others.filter(Boolean)];
}

function outputsOf(data, run) {
  const lastBuilt = (name, kind) => {
    const built = (other) =>
      other.outputs.find((one) => one.name === name && one.kind === (kind ?? one.kind) && !one.unchanged);
    const builder = runBefore(data, run, (other) => tookEffect(other, name) && built(other));
    return builder && built(builder);
  };
  const own = run.outputs.map((output) => {
    const built = output.unchanged && lastBuilt(output.name, output.kind);
    return built ? { ...output, checks: built.checks } : output;
  });
  const others = run.unselected.map((name) => lastBuilt(name)).filter(Boolean);
  return [...own, ...others.map((output) => ({ ...output, unchanged: true }))];
}

/** The release. What the latest run did not publish takes its place on request, or if there is no release. */
function subjectOf(data, params) {
  const [release, run] = [data.release, latestRun(data)];
  const isAttempt = ({ name }) =>
    !run.unselected.includes(name) && (run.status !== "partial" || isHeldBack(run, name));
  const attempt =
    run && (!release || hadFailures(run) || run.status === "passed") && run.tables.some(isAttempt) ? run : null;
  const choice = Boolean(release && attempt);
  if (release && !(attempt && params.of === "attempt")) return { ...release, choice, published: true };
  if (!attempt) return null;
  const [tables, outputs] = [tablesOf(data, attempt), attempt.outputs].map((all) => all.filter(isAttempt));
  return { ...attempt, tables, outputs, choice, published: false };
}

function subjectSwitch(data, params) {
  const subject = subjectOf(data, params);
  const options = [
    [null, "Release"],
    ["attempt", "Latest attempt"],
  ];
  return (
    subject?.choice && switches("Show", options, subject.published ? null : "attempt", (of) => go({ of }))
  );
}

function subjectNotices(data, subject) {
  const unpublished =
    !subject.published &&
    notice("info", ["This is work of ", runLink(data, subject.id), " that was not published."]);
  return [unpublished, withheldNotice(subject)];
}

function withheldNotice({ withheld }) {
  const text =
    "This was recorded before a column was listed as sensitive, so values and messages are withheld. The next run shows them again.";
  return withheld && notice("info", text, "lock");
}

const nothingYet = (data) =>
  empty("play", "Nothing to show yet", "No run has come this far. Start one with ", command(data, "run"));

const stepsOf = (table) => table.stages.flatMap((stage) => stage.steps);
