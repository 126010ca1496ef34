// What a table is, and how it stands after runs that built only some tables.

const TABLE_STATES = {
  failed: { tone: "bad", shape: "cross", text: "Failed" },
  skipped: { tone: "warn", shape: "dash", text: "Skipped" },
  stale: { tone: "warn", shape: "clock", text: "Stale" },
  unselected: { tone: "quiet", shape: "dash", text: "Not selected" },
  unpublished: { tone: "quiet", shape: "lock", text: "Not published" },
};
const MOST_NAMES = 30;

const stateBadge = (state) => state && markOf(TABLE_STATES[state]);
/** Why a run left a table or an output as it was released, if it did. */
const leftOutAs = (run, name) => ["failed", "skipped", "unselected"].find((why) => run[why].includes(name));
const isHeldBack = (run, name) => run.failed.includes(name) || run.skipped.includes(name);
const releasedTable = (data, name) => data.release?.tables.find((table) => table.name === name);

/** "failed" or "skipped", if that is how the last load that selected it ended for it. */
function lastFailure(data, name) {
  const run = detailedRuns(data).findLast((run) => run.status !== "passed" && !run.unselected.includes(name));
  return run && leftOutAs(run, name);
}

/** The tables and outputs that failed, and that no later load has built. */
const stillFailing = (data) =>
  unique(detailedRuns(data).flatMap((run) => run.failed)).filter((name) => lastFailure(data, name) === "failed");

const staleNames = ({ release }) =>
  [...(release?.tables ?? []), ...(release?.outputs ?? [])].filter(({ stale }) => stale).map(({ name }) => name);

/** Of a table in the release, the worst first. */
const statesOf = (data, table) =>
  [lastFailure(data, table.name), table.stale && "stale", !table.published && "unpublished"].filter(Boolean);

function nameList(names) {
  const more = names.length > MOST_NAMES ? ` and ${whole(names.length - MOST_NAMES)} more` : "";
  return names.slice(0, MOST_NAMES).join(", ") + more;
}

/** `names` has a list under any of the keys of `TABLE_STATES`. */
function namesByState(names) {
  const states = Object.keys(TABLE_STATES).filter((state) => names[state]?.length);
  return states.length > 0 && facts(states.map((state) => [stateBadge(state), nameList(names[state])]));
}

function inputLinks(data, table) {
  const link = (name) =>
    name !== table.name && releasedTable(data, name)
      ? h("a", { href: href("columns", { table: name }) }, name)
      : name;
  return h(
    "div.row",
    table.reads.map((name) => chip(link(name))),
  );
}

/** For a table in the release. */
function tableCard(data, table) {
  const readers = data.release.tables.filter((other) => other !== table && other.reads.includes(table.name));
  const comments = Object.entries(table.comments);
  return card(
    {
      title: table.name,
      about: table.description,
      aside: h("div.row", statesOf(data, table).map(stateBadge)),
    },
    facts([
      table.reads.length > 0 && ["Reads", inputLinks(data, table)],
      readers.length > 0 && ["Read by", nameList(readers.map(({ name }) => name))],
    ]),
    Boolean(table.query) &&
      lazyDetails("details.fold", "Query", () => h("pre", table.query), table.query.split("\n").length <= 12),
    comments.length > 0 &&
      lazyDetails("details.fold", "Descriptions of columns", () => facts(comments), comments.length <= 6),
  );
}
