// A run's checks with their histories, most severe first.

const VERDICTS = {
  fail: {
    tone: "bad",
    shape: "cross",
    text: "Failed",
    effect: "The table was not published.",
  },
  error: { tone: "odd", shape: "bolt", text: "Error", effect: "The check could not be evaluated on this data." },
  warn: { tone: "warn", shape: "alert", text: "Warned", effect: "The run went on." },
  sifted: {
    tone: "warn",
    shape: "tray",
    text: "Quarantined",
    effect: "The failing rows went to the quarantine, and the run went on.",
  },
  not_run: { tone: "quiet", shape: "dash", text: "Not run", effect: "The run did not reach this check." },
  pass: { tone: "good", shape: "tick", text: "Passed" },
};
const GRAVITY = Object.keys(VERDICTS);

const isFailure = ({ state }) => state !== "pass" && state !== "not_run";
const stateOf = ({ verdict, on_fail }) =>
  verdict === "fail" && on_fail === "quarantine" ? "sifted" : verdict;

function listChecks(tables, outputs) {
  const placed = (owner, gate, checks) =>
    checks.map((check) => ({
      ...check,
      state: stateOf(check),
      owner: owner.name,
      gate,
      kept: owner.unchanged && !check.fresh,
    }));
  return [
    ...tables.flatMap((table) => table.stages.flatMap((stage) => placed(table, stage.name, stage.checks))),
    ...outputs.flatMap((output) => placed(output, output.kind, output.checks)),
  ];
}

const made = new WeakMap();

/** The checks that a run made itself, by key. */
function madeBy(run) {
  if (!made.has(run))
    made.set(run, new Map(listChecks(run.tables, run.outputs).map((check) => [check.key, check])));
  return made.get(run);
}

/** The release's checks at the gates that a run with failures did not reach. */
function unreached(data, run, reached) {
  const whole = runBefore(data, run, (other) => !hadFailures(other) && other.tables.length);
  const usual = whole
    ? listChecks(tablesOf(data, whole), outputsOf(data, whole))
    : listChecks(data.release?.tables ?? [], []);
  const gates = new Set(reached.map(({ owner, gate }) => `${gate} ${owner}`));
  const keys = new Set(reached.map(({ key }) => key));
  return usual
    .filter(({ key, owner, gate }) => !keys.has(key) && !gates.has(`${gate} ${owner}`))
    .map(({ key, description, on_fail, owner, gate }) => ({
      key,
      description,
      on_fail,
      owner,
      gate,
      state: "not_run",
    }));
}

function checksOf(data, run) {
  const reached = listChecks(tablesOf(data, run), outputsOf(data, run));
  const runs = detailedRuns(data).filter(({ id }) => id <= run.id);
  const withHistory = (check) => {
    const history = runs
      .map((one) => ({ run: one, check: madeBy(one).get(check.key) }))
      .filter((entry) => entry.check);
    const streak = history.length - 1 - history.findLastIndex((entry) => entry.check.state !== check.state);
    return {
      ...check,
      history,
      streak,
      isNew: isFailure(check) && streak === 1 && runs.length > 1 && !check.kept,
    };
  };
  return [...reached, ...(hadFailures(run) ? unreached(data, run, reached) : [])]
    .map(withHistory)
    .sort(
      (a, b) =>
        GRAVITY.indexOf(a.state) - GRAVITY.indexOf(b.state) ||
        b.isNew - a.isNew ||
        Boolean(a.kept) - Boolean(b.kept),
    );
}

/** [state, count] for the states that occur. */
function tally(checks) {
  return GRAVITY.map((state) => [state, checks.filter((check) => check.state === state).length]).filter(
    ([, count]) => count,
  );
}

// "1 quarantined" would read as one row.
const tallyWords = ([state, count]) =>
  `${whole(count)} ${state === "sifted" ? "quarantining" : VERDICTS[state].text.toLowerCase()}`;

/** What a check observed, in brief, to follow its place on a line. */
function finding({ value, observed }) {
  if (value !== undefined) return ` · found ${number(value)}`;
  return observed ? message(` · ${clipped(observed, 140)}`) : null;
}

function novelty(check) {
  if (check.isNew) return badge("info", "New");
  if (!isFailure(check) || check.streak < 2) return null;
  const runs = `${check.streak} runs`;
  return badge("quiet", check.streak === check.history.length ? `${runs} or more` : `${runs} in a row`);
}
