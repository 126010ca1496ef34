// Each column in full: its distribution, its figures and its odd values.

const QUANTILES = { p5: "5th percentile", p25: "Lower quartile", p50: "Median", p75: "Upper quartile", p95: "95th percentile" };

const spelled = (value) => (Number.isInteger(value) && Math.abs(value) < 1e4 ? String(value) : number(value));
const columnLink = (name) => h("a.column-name", { href: href("columns", { table: currentRoute().params.table, column: name }) }, name);

const columnsView = {
  id: "columns",
  title: "Columns",
  icon: "bars",
  question: "How are each column's values spread?",
  render(table, params) {
    const chosen = table.columns.find(({ name }) => name === params.column);
    const options = [[null, "All columns"], ...table.columns.map(({ name }) => [name, name])];
    const choice = h("div", picker("Column", options, chosen?.name ?? null, (column) => go({ column })));
    return [choice, growing("div.grid", chosen ? [chosen] : table.columns, (column) => columnCard(table, column), 12)];
  },
};

/** The values worth a bar each: numbers in their order, and text only where some of it repeats. */
function listedValues({ top, min, distinct }) {
  if (min !== null) return top.toSorted((a, b) => compareValues(a.value, b.value));
  return distinct > top.length ? top.filter(({ count }) => count > 1) : top;
}

function columnCard(table, column) {
  const own = table.remarks.filter((one) => one.column === column.name);
  const aside = h("div.row", own.map(({ topic }) => topicBadge(topic)));
  const said = own.filter(({ topic }) => !["missing", "spellings"].includes(topic)).map(({ text }) => note(`${sentence(text)}.`));
  return card({ title: column.name, about: column.type, aside }, distribution(column), figures(table, column), said, spellings(column));
}

function distribution(column) {
  const label = `Rows by ${column.name}`;
  const series = (values) => [{ name: "Rows", values }];
  if (column.histogram) {
    const { counts, cuts: exact } = column.histogram;
    // Close cuts of large numbers need all their digits.
    const cuts = exact.map(unique(exact.map(spelled)).length === exact.length ? spelled : String);
    const labels = [`below ${cuts[0]}`, ...cuts.slice(1).map((cut, place) => `${cuts[place]} to ${cut}`), `${cuts.at(-1)} and above`];
    return barChart(label, { labels, ticks: [`< ${cuts[0]}`, ...cuts], series: series(counts), of: column.name, height: 170 });
  }
  const listed = listedValues(column);
  if (!listed.length) return note(column.present ? `No value occurs twice. The first in order: ${typicalValues(column)}` : "There is no value.");
  const [labels, counts] = [listed.map(({ value }) => spelled(value) || "(empty)"), listed.map(({ count }) => count)];
  const rest = column.present - sum(counts);
  const shape = column.min === null ? { horizontal: true } : { height: 170 };
  const others = rest > 0 && note(`${counted(column.distinct - listed.length, "other value")} in ${counted(rest, "row")}.`);
  return [barChart(label, { labels, series: series(counts), of: column.name, ...shape }), others];
}

function figures({ rows }, { missing, distinct, min, max, mean, deviation, quantiles, zeros, lengths }) {
  const entries = [
    ["Missing", `${whole(missing)} (${percent(missing / rows || 0)})`],
    ["Distinct", whole(distinct)],
    lengths && ["Characters", unique(lengths.map(whole)).join(" to ")],
    mean !== null && ["Mean", number(mean)],
    deviation !== null && ["Deviation", number(deviation)],
    zeros > 0 && ["Zeros", whole(zeros)],
  ];
  const ranks = min !== null && [["Least", min], ...Object.entries(QUANTILES).map(([key, title]) => [title, quantiles[key]]), ["Greatest", max]];
  return h("div.figures", facts(entries), ranks && facts(ranks.map(([title, value]) => [title, spelled(value)])));
}

function spellings({ name, spellings: found }) {
  const columns = [
    { title: "Spelling", value: (one) => one.value, show: dataValue },
    { title: "Rows", numeric: true, value: (one) => one.count },
    { title: "Probably", value: (one) => one.meant, show: dataValue },
  ];
  return found.length > 0 && dataTable(`Spellings in ${name}`, columns, found, { pageSize: 5 });
}
