// Choosing and linking runs, and the label and icon of each status.

const STATUSES = {
  published: { tone: "good", shape: "tick", text: "Published" },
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

/** A run's tables. One that it left unchanged is shown as it was last built; a rollback has those that it restored. */
function tablesOf(data, run) {
  const released = data.release?.tables ?? [];
  if (run.status === "rolled_back" && run.id === data.release?.id)
    return released.map((table) => ({ ...table, unchanged: true }));
  return run.tables.map((table) => {
    if (!table.unchanged) return { ...table, built_by: run.id };
    const built =
      data.reports[table.built_by]?.tables.find(({ name }) => name === table.name) ??
      released.find(({ name, built_by }) => name === table.name && built_by === table.built_by);
    if (!built) return table;
    // Freshness is checked also when nothing is built.
    const fresh = new Map(table.stages.flatMap(({ checks }) => checks).map((check) => [check.key, check]));
    const stages = built.stages.map((stage) => ({
      ...stage,
      checks: stage.checks.map((check) => fresh.get(check.key) ?? check),
    }));
    return { ...built, stages, unchanged: true, built_by: table.built_by };
  });
}

function outputsOf(data, run) {
  return run.outputs.map((output) => {
    const built = (other) =>
      other.outputs.find(
        ({ kind, name, unchanged }) => kind === output.kind && name === output.name && !unchanged,
      );
    const builder =
      output.unchanged && runBefore(data, run, (other) => other.status === "published" && built(other));
    return builder ? { ...output, checks: built(builder).checks } : output;
  });
}

/** The release. The latest unpublished run takes its place on request, or if there is no release. */
function subjectOf(data, params) {
  const [release, run] = [data.release, latestRun(data)];
  const attempt =
    run && (!release || wasStopped(run) || run.status === "passed") && run.tables.length ? run : null;
  const choice = Boolean(release && attempt);
  if (release && !(attempt && params.of === "attempt")) return { ...release, choice, published: true };
  return attempt && { ...attempt, tables: tablesOf(data, attempt), choice, published: false };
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
    notice("info", ["This is the work of ", runLink(data, subject.id), ", which was not published."]);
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
