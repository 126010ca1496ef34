// The strip of recent runs, with those that were missed, and the list of all.

const RUNS_IN_STRIP = 32;

/** Runs and missed times in order. Missed times in a row make one entry. */
function timeline(data) {
  const missed = (data.schedule?.missed ?? []).map((started_at) => ({
    status: "missed",
    started_at,
    count: 1,
  }));
  const entries = [];
  for (const entry of [...data.runs, ...missed].sort(
    (a, b) => new Date(a.started_at) - new Date(b.started_at),
  )) {
    if (entry.status === "missed" && entries.at(-1)?.status === "missed") entries.at(-1).count += 1;
    else entries.push(entry);
  }
  return entries;
}

function entryWords(entry) {
  if (entry.count > 1) return `${whole(entry.count)} runs missed, from ${when(entry.started_at)} on`;
  const took = entry.seconds ? ` · ${duration(entry.seconds)}` : "";
  return `${STATUSES[entry.status].text}${entry.some_tables ? ", some tables" : ""} · ${when(entry.started_at)}${took}`;
}

/** The strip is one stop for the Tab key; the arrow keys move within it. */
function moveInStrip(event) {
  const cells = [...event.currentTarget.children];
  const place = cells.indexOf(event.target);
  const next =
    cells[{ ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: cells.length - 1 }[event.key]];
  if (!next) return;
  event.preventDefault();
  [event.target.tabIndex, next.tabIndex] = [-1, 0];
  next.focus();
}

function runStrip(data) {
  const entries = timeline(data);
  if (!entries.length) return null;
  const recent = entries.slice(-RUNS_IN_STRIP);
  const caption = h(
    "span.muted.small",
    unique([recent[0], recent.at(-1)].map((entry) => shortDate(entry.started_at))).join(" to "),
  );
  const cell = (entry) => {
    const [{ tone, shape }, words, linked] = [
      STATUSES[entry.status],
      entryWords(entry),
      entry.id in data.reports,
    ];
    const describe = () => fill(caption, words);
    const properties = {
      "aria-label": words,
      tabindex: entry === recent.at(-1) ? 0 : -1,
      onfocus: describe,
      onmouseenter: describe,
    };
    const target = linked ? { href: href("run", { run: entry.id }) } : { role: "img" };
    return h(
      `${linked ? "a" : "span"}.cell.${tone}.${entry.status}`,
      { ...properties, ...target },
      icon(shape),
      entry.count > 1 && h("small", compact(entry.count)),
    );
  };
  const key = Object.entries(STATUSES).map(([status, mark]) => {
    const count = sum(
      recent.filter((entry) => entry.status === status),
      (entry) => entry.count ?? 1,
    );
    return count > 0 && markOf({ ...mark, text: `${whole(count)} ${mark.text.toLowerCase()}` });
  });
  return card(
    { title: "Recent runs", aside: h("div.row", key) },
    h(
      "div.stack.tight",
      h(
        "div.strip",
        { role: "group", "aria-label": "Recent runs, oldest first", onkeydown: moveInStrip },
        recent.map(cell),
      ),
      caption,
    ),
    fold(`List ${counted(data.runs.length, "run")}`, () => runTable(data, entries.toReversed())),
  );
}

function runTable(data, entries) {
  const started = (time, { id }) =>
    id in data.reports ? h("a", { href: href("run", { run: id }) }, fullTime(time)) : fullTime(time);
  const columns = [
    {
      title: "Started",
      value: (entry) => entry.started_at,
      show: (time, entry) => h("span.value", started(time, entry)),
    },
    { title: "Outcome", value: (entry) => entry.status, show: statusBadge },
    {
      title: "Took",
      numeric: true,
      value: (entry) => entry.seconds,
      show: (seconds) => (seconds ? duration(seconds) : ""),
    },
    {
      title: "Why",
      value: (entry) => (entry.count > 1 ? entryWords(entry) : (entry.error ?? "")),
      show: (text) => clipped(text, 200),
    },
  ];
  return dataTable("runs", columns, entries, { search: true });
}
