// Run: where did the rows go?

const LOSSES = ["quarantined", "merged", "filtered"];
const FATES = ["kept", ...LOSSES];
const FLOWS_AT_ONCE = 10;
const WAYS = { difference: "only the changed rows were transformed", rebuild: "the table was rebuilt" };

const runView = {
  id: "run",
  title: "Run",
  icon: "flow",
  question: "Where did the rows go?",
  controls: runPicker,
  render(data, params) {
    const run = chosenRun(data, params);
    if (!run) return nothingYet(data);
    const rank = (table) =>
      stopOf(run, table) ? 0 : isHeldBack(run, table.name) ? 1 : leftOutAs(run, table.name) ? 4 : table.unchanged ? 3 : 2;
    const tables = tablesOf(data, run).sort((a, b) => rank(a) - rank(b));
    const chosen = tables.find(({ name }) => name === params.table);
    const names = [[null, "All"], ...tables.map(({ name }) => [name, name])];
    return [
      withheldNotice(run),
      runSummary(run),
      tables.length > FLOWS_AT_ONCE && picker("Table", names, chosen?.name ?? null, (table) => go({ table })),
      growing("div.stack", chosen && tables.length > FLOWS_AT_ONCE ? [chosen] : tables, (table) => tableFlow(data, run, table), FLOWS_AT_ONCE),
    ];
  },
};

function runSummary(run) {
  const prefect =
    /^https?:\/\//.test(run.prefect_url ?? "") &&
    h("a", { href: run.prefect_url, target: "_blank", rel: "noreferrer" }, "Open in Prefect ↗");
  const warnings = () => run.warnings.map((text) => notice("warn", message(text)));
  return card(
    {
      title: [fullTime(run.started_at), " ", statusBadge(run.status)],
      about: [`Took ${duration(run.seconds)} · `, h("code", run.id)],
      aside: prefect,
    },
    run.nothing_new && note("All that passed was unchanged, so the release stayed as it was."),
    namesByState(run),
    run.error ? notice(STATUSES[run.status].tone, h("p.lines", message(run.error))) : null,
    run.warnings.length > 0 &&
      lazyDetails("details.fold", counted(run.warning_count, "warning"), warnings, run.warnings.length <= 3),
  );
}

/** If only changed rows were transformed, the ledger includes earlier loads but the stages do not. */
const isPartial = (table) => table.way === "difference";

/** Each way in which rows came or went between reading and writing: {stage, step, entry, rows}. */
function movements(table) {
  let rows = isPartial(table) ? table.stages[0].rows : table.read;
  return table.stages.flatMap((stage) => {
    const bySteps = stage.steps.flatMap((step) =>
      ["added", ...LOSSES].map((entry) => ({
        stage,
        step,
        entry,
        rows: entry === "added" ? step.added : -step[entry],
      })),
    );
    rows += sum(bySteps, (move) => move.rows);
    // Rows that no step accounts for were removed while reading, or by the gate.
    const replaced =
      stage.name === "extract" && !isPartial(table)
        ? table.merged - sum(stepsOf(table), (step) => step.merged)
        : 0;
    const sifted = stage.rows || stage.checks.length ? stage.rows - rows + replaced : 0;
    rows += sifted - replaced;
    const entry = stage.name === "write" ? "in earlier loads" : "quarantined";
    const others = [
      { stage, entry: "merged", rows: -replaced },
      { stage, entry, rows: sifted },
    ];
    return [...bySteps, ...others].filter((move) => move.rows);
  });
}

const signed = (count) => `${count < 0 ? "−" : "+"}${whole(Math.abs(count))}`;
const moveBadge = ({ entry, rows }) =>
  badge(entry === "quarantined" ? "warn" : "quiet", `${signed(rows)} ${entry}`);
const chip = (...content) => h("span.chip", content);

function flowNode({ tone = "info", shape, title, content, rows, seconds, gate }) {
  return h(
    `li.node.${tone}`,
    h("span.dot", shape && icon(shape)),
    h("strong", title),
    h("div.row.work", content),
    h("div.row.gate", gate),
    h("span.numeric", rows === undefined ? "" : whole(rows)),
    h("span.numeric.muted.small.time", seconds === undefined ? "" : duration(seconds)),
  );
}

function stageNode(run, table, stage, moves, isLast) {
  const states = tally(stage.checks.map((check) => ({ state: stateOf(check) })));
  const gateLink = ([state, count]) =>
    h(
      "a",
      { href: href("checks", { run: run.id, table: table.name, show: state }) },
      markOf({ ...VERDICTS[state], text: tallyWords([state, count]) }),
    );
  const stepChip = (step) =>
    chip(
      h("code", step.step),
      step.details.with && h("span.muted", step.details.with),
      step.changed > 0 && h("span.muted", counted(step.changed, "cell")),
      moves.filter((move) => move.step === step).map(moveBadge),
    );
  const sides =
    stage.name === "split" &&
    table.split &&
    partsOf(table.split).map((side) => chip(partName(side), h("span.muted", whole(table.split.rows[side]))));
  const content = [
    stage.steps.map(stepChip),
    sides,
    moves.filter((move) => move.stage === stage && !move.step).map(moveBadge),
  ];
  const { tone, shape } = run.status === "partial" ? TABLE_STATES.failed : STATUSES[run.status];
  const stop = isLast && { tone, shape };
  // A stage that was cut short has counted no rows.
  const rows = stop && !stage.rows ? undefined : stage.rows;
  return flowNode({
    title: sentence(stage.name),
    content: [content, stop && badge(stop.tone, "stopped here")],
    rows,
    seconds: stage.seconds,
    gate: states.map(gateLink),
    ...stop,
  });
}

/** The stage at which the run stopped, if that was in this table. */
function stopOf(run, table) {
  if (run.failed.length) {
    const failing = ({ checks }) => checks.some((check) => stateOf(check) === "fail");
    return run.failed.includes(table.name) && (table.stages.findLast(failing) ?? table.stages.at(-1));
  }
  const isLast = !run.outputs.length && table.name === run.tables.at(-1)?.name;
  return wasStopped(run) && isLast && !table.unchanged && table.stages.at(-1);
}

function tableFlow(data, run, table) {
  const outputs = run.outputs.filter((output) => output.table === table.name);
  const stoppedAt = stopOf(run, table);
  const moves = movements(table);
  const worked = (stage) =>
    stage.steps.length ||
    stage.checks.length ||
    stage === stoppedAt ||
    ["extract", "split", "write"].includes(stage.name);
  const outputChip = (output) =>
    chip(
      h("a", { href: "#outputs" }, output.name),
      h("span.muted", `${output.kind} · ${counted(output.rows, "row")}`),
    );
  const released = releasedTable(data, table.name);
  const sources = [
    table.sources.map(([name, rows]) => chip(name, h("span.muted", whole(rows)))),
    released?.query && released.built_by === table.built_by ? [h("span.muted.small", "over"), inputLinks(data, released)] : null,
  ];
  const nodes = [
    flowNode({
      tone: "quiet",
      shape: "file",
      title: "Sources",
      content: sources,
      rows: isPartial(table) ? undefined : table.read,
    }),
    table.stages.filter(worked).map((stage) => stageNode(run, table, stage, moves, stage === stoppedAt)),
    outputs.length > 0 &&
      flowNode({
        tone: "quiet",
        shape: "cube",
        title: "Outputs",
        content: outputs.map(outputChip),
        seconds: sum(outputs, (output) => output.seconds),
      }),
  ];
  const head = h(
    "li.node.head",
    { "aria-hidden": true },
    h("span"),
    h("span", "Stage"),
    h("span.work", "Work"),
    h("span.gate", "Gate"),
    h("span.numeric", "Rows left"),
    h("span.numeric.time", "Time"),
  );
  const leftOut = leftOutAs(run, table.name);
  const about = table.unchanged
    ? [leftOut ? "Shown as " : "Unchanged; shown as ", runLink(data, table.built_by), " built it."]
    : leftOut
      ? "Held back: none of this is in the release."
      : table.way && `${counted(table.new_rows ?? 0, "new row")}; ${WAYS[table.way]}.`;
  const states = [leftOut, run.stale.includes(table.name) && "stale"].filter(Boolean);
  return card(
    { title: [table.name, states.map((state) => [" ", stateBadge(state)])], about, aside: ledger(table) },
    table.read > 0 && ledgerBar(table),
    h("ol.flow", head, nodes),
  );
}

function ledger(table) {
  const term = (entry) =>
    h(
      "span.term",
      FATES.includes(entry) && h(`span.swatch.${entry}`),
      h("strong", whole(table[entry])),
      entry,
    );
  const side = (entries) =>
    entries
      .filter((entry, place) => !place || table[entry])
      .flatMap((entry, place) => [place > 0 && "+", term(entry)]);
  return h("p.row.small.muted", side(["read", "added"]), "=", side(FATES));
}

function ledgerBar(table) {
  const part = (entry) =>
    table[entry] > 0 &&
    h(`span.swatch.${entry}`, {
      style: { "flex-grow": table[entry] },
      title: `${whole(table[entry])} ${entry}`,
    });
  return h("div.ledger", { "aria-hidden": true }, FATES.map(part));
}
