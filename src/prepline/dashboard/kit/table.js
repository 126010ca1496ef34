// Tables that sort, search and turn pages, and heat maps.

const collator = new Intl.Collator("en", { numeric: true });

function compareValues(a, b) {
  if (typeof a === "number" && typeof b === "number") return a - b;
  const [x, y] = [a, b].map((value) => String(value ?? ""));
  return (x && y && Number(x) - Number(y)) || collator.compare(x, y);
}

const scrolling = (label, table) =>
  h("div.scroll", { tabindex: 0, role: "group", "aria-label": label }, table);

/**
 * A column is {title, value(row), show(value, row), numeric}; `value` is what sorts and is searched.
 * `reveal` is a row whose page comes first, and `tools(rows)` makes controls, given a getter of the found rows.
 */
function dataTable(label, columns, rows, { pageSize = 12, search = false, reveal, tools } = {}) {
  columns = columns.filter(Boolean);
  const body = h("tbody");
  const place = h("span.muted.small", { role: "status" });
  const [back, on] = [
    ["Previous", -1],
    ["Next", 1],
  ].map(([text, by]) => h("button", { onclick: () => turn(by) }, text));
  let [page, wanted, order, found] = [
    Math.floor(Math.max(0, rows.indexOf(reveal)) / pageSize),
    "",
    null,
    rows,
  ];

  const cell = (column, row) => {
    const show = column.show ?? (column.numeric ? number : (value) => value);
    return h(column.numeric ? "td.numeric" : "td", [show(column.value(row), row)]);
  };
  function draw() {
    const shown = found.slice(page * pageSize, (page + 1) * pageSize);
    fill(
      body,
      shown.map((row) =>
        h(
          "tr",
          columns.map((column) => cell(column, row)),
        ),
      ),
    );
    const span = `${whole(page * pageSize + 1)}–${whole(page * pageSize + shown.length)} of ${whole(found.length)}`;
    fill(place, found.length ? span : "Nothing matches");
    [back.disabled, on.disabled] = [page === 0, (page + 1) * pageSize >= found.length];
  }
  function turn(by) {
    page += by;
    draw();
    if ((by > 0 ? on : back).disabled) (by > 0 ? back : on).focus();
  }
  function refresh() {
    found = rows.filter((row) =>
      columns.some((c) =>
        String(c.value(row) ?? "")
          .toLowerCase()
          .includes(wanted),
      ),
    );
    if (order) found.sort((a, b) => order.sign * compareValues(order.column.value(a), order.column.value(b)));
    page = 0;
    draw();
  }
  function sortBy(column, place) {
    order = { column, sign: order?.column === column ? -order.sign : column.numeric ? -1 : 1 };
    heads.forEach((head) => head.removeAttribute("aria-sort"));
    heads[place].setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
    refresh();
  }
  const heads = columns.map((column, place) => {
    const title =
      rows.length > 5 ? h("button", { onclick: () => sortBy(column, place) }, column.title) : column.title;
    return h(column.numeric ? "th.numeric" : "th", { scope: "col" }, title);
  });
  const oninput = (event) => {
    wanted = event.target.value.toLowerCase();
    refresh();
  };
  const long = rows.length > pageSize;
  const box =
    search &&
    long &&
    h("input", { type: "search", placeholder: "Search", "aria-label": `Search ${label}`, oninput });
  draw();
  return h(
    "div.stack.tight",
    (box || Boolean(tools)) &&
      h(
        "div.spread",
        box || h("span"),
        tools?.(() => found),
      ),
    scrolling(label, h("table", h("thead", h("tr", heads)), body)),
    long && h("div.spread", place, h("div.row", back, on)),
  );
}

/** Rows of the data itself, as lists. */
function valuesTable(label, names, rows, options) {
  const columns = names.map((title, place) => ({ title, value: (row) => row[place], show: dataValue }));
  return dataTable(label, columns, rows, options);
}

/** The lower half of a square: `strength(a, b)` is from -1 to 1, or undefined where it is unknown. */
function heatMap(label, names, strength, isMarked = () => false) {
  const head = (name, scope) => h("th", { scope, title: name }, h("span", name));
  const cell = (a, b) => {
    const value = strength(a, b);
    if (value === undefined) return h("td.muted", { "aria-label": "not measured" }, "·");
    return h(isMarked(a, b) ? "td.marked" : "td", { style: { "--heat": Math.abs(value) } }, value.toFixed(2));
  };
  const line = (a, place) =>
    h(
      "tr",
      head(a, "row"),
      names.slice(0, place + 1).map((b) => cell(a, b)),
    );
  const top = h(
    "tr",
    h("th", h("span.unseen", "Column")),
    names.slice(0, -1).map((name) => head(name, "col")),
  );
  return scrolling(label, h("table.heat", h("thead", top), h("tbody", names.slice(1).map(line))));
}
