// Rolling a cube up and drilling it down. Every figure is one of the cube's own answers; nothing is added up here.

const MEMBERS_IN_CHART = 40;

const sameLevels = (a, b) => a.length === b.length && a.every((level) => b.includes(level));
const memberName = (member) => member ?? "(missing)";

/** A level with those above it, as a city is only known within its country. */
function withParents(cube, level) {
  const { levels } = cube.chains.find((chain) => chain.levels.includes(level));
  return levels.slice(0, levels.indexOf(level) + 1);
}

/** The members drilled into, as [level, member] from the top. */
function pathIn(cube, params) {
  const levels = cube.chains.flatMap((chain) => chain.levels);
  return Object.entries(params)
    .map(([key, member]) => [key.slice(3), key.startsWith("no.") ? null : member, key])
    .filter(([level, , key]) => /^(at|no)\./.test(key) && levels.includes(level))
    .map(([level, member]) => [level, member]);
}

function cubeHref(state, changes) {
  const { name, by, measure, path } = { ...state, ...changes };
  const members = path.map(([level, member]) =>
    member === null ? [`no.${level}`, ""] : [`at.${level}`, member],
  );
  return href("outputs", { cube: name, by, measure, ...Object.fromEntries(members) });
}

/** The cells within the path, by the levels; null where the page does not hold that answer. */
function cellsOf(cube, path, levels) {
  const answer = cube.answers.find((one) =>
    sameLevels(one.levels, unique([...path.map(([level]) => level), ...levels])),
  );
  if (!answer) return null;
  const member = (row, level) => row[answer.levels.indexOf(level)];
  const rows = answer.rows.filter((row) => path.every(([level, wanted]) => member(row, level) === wanted));
  const cells = rows.map((row) => ({
    members: levels.map((level) => member(row, level)),
    figures: row.slice(answer.levels.length),
  }));
  return { cuboid: answer.cuboid, cells };
}

function cubeCard(data, cubes, params) {
  const { name, cube, details } = cubes.find((output) => output.name === params.cube) ?? cubes[0];
  const cubePicker =
    cubes.length > 1 &&
    picker(
      "Cube",
      cubes.map((one) => [one.name, one.name]),
      name,
      (other) => location.assign(href("outputs", { cube: other })),
    );
  const stored = sum(cube.cuboids, ([, , rows]) => rows);
  const about = `${counted(cube.cuboids.length, "cuboid")} of ${cube.table}, with ${counted(stored, "cell")}${details.whole ? ": the whole lattice" : ""}`;
  const columns = [
    { title: "Cuboid", value: ([table]) => table, show: (table) => h("code", table) },
    { title: "Levels", value: ([, levels]) => levels.join(", ") || "the grand total" },
    { title: "Cells", numeric: true, value: ([, , rows]) => rows },
  ];
  return card(
    { title: name, about, aside: cubePicker },
    cube.answers.length > 0 && cubeExplorer(data, name, cube, params),
    cube.hidden.length > 0 &&
      notice("quiet", `Not shown, as they may be sensitive: ${cube.hidden.join(", ")}.`, "lock"),
    fold("Show the cuboids", () => dataTable("cuboids", columns, cube.cuboids, { search: true })),
  );
}

function cubeExplorer(data, name, cube, params) {
  const path = pathIn(cube, params);
  const open = (fixed) =>
    unique(cube.chains.flatMap((chain) => chain.levels)).filter(
      (level) => !fixed.some(([one]) => one === level),
    );
  const members = (level) => cellsOf(cube, path, withParents(cube, level))?.cells.length;
  const by = open(path).includes(params.by)
    ? params.by
    : (open(path).find((level) => members(level) > 1) ?? open(path)[0]);
  const measure = cube.measures.includes(params.measure) ? params.measure : cube.measures[0];
  const state = { name, by, measure, path };
  const visit = (changes) => location.assign(cubeHref(state, changes));
  const levels = by ? withParents(cube, by).filter((level) => open(path).includes(level)) : [];
  const drilled = (cell) => {
    const deeper = [...path, ...levels.map((level, place) => [level, cell.members[place]])];
    const { levels: chain } = cube.chains.find((one) => one.levels.includes(by));
    return open(deeper).length ? { path: deeper, by: chain[chain.indexOf(by) + 1] } : null;
  };
  const [total] = cellsOf(cube, path, [])?.cells ?? [];
  const found = cellsOf(cube, path, levels);
  const pickers = [
    by &&
      picker(
        "By",
        open(path).map((level) => [level, level]),
        by,
        (level) => visit({ by: level }),
      ),
    cube.measures.length > 1 &&
      picker(
        "Measure",
        cube.measures.map((one) => [one, one]),
        measure,
        (one) => visit({ measure: one }),
      ),
  ];
  const asked = cubeCommand(data, name, path, levels);
  return [
    h("div.spread", crumbs(state), h("div.row", pickers)),
    total && tiles(...cube.measures.slice(0, 6).map((one, place) => [one, number(total.figures[place])])),
    found
      ? levels.length > 0 && cubeCells(cube, state, levels, found.cells, drilled)
      : notice("info", "This answer is not in the page. The command below gives it."),
    note(found && ["From ", h("code", found.cuboid), " · "], asked),
  ];
}

/** Each crumb rolls up to its place. */
function crumbs(state) {
  const { path } = state;
  const crumb = (text, depth) =>
    depth === path.length
      ? h("strong", text)
      : h(
          "a",
          { href: cubeHref(state, { path: path.slice(0, depth), by: path[depth][0] }), title: "Roll up" },
          text,
        );
  const parts = ["All", ...path.map(([level, member]) => `${level} ${memberName(member)}`)].map(
    (text, depth) => h("li", crumb(text, depth)),
  );
  return h("ol.crumbs", { "aria-label": "Roll up to" }, parts);
}

function cubeCells(cube, state, levels, cells, drilled) {
  const place = cube.measures.indexOf(state.measure);
  const member = (level, at) => ({
    title: level,
    value: (cell) => cell.members[at],
    show(value, cell) {
      const deeper = at === levels.length - 1 && drilled(cell);
      const text = clipped(memberName(value), 80);
      return h(
        "span.value",
        deeper ? h("a", { href: cubeHref(state, deeper), title: "Drill down" }, text, " ›") : text,
      );
    },
  });
  const figures = cube.measures.map((title, at) => ({
    title,
    numeric: true,
    value: (cell) => cell.figures[at],
  }));
  const amount = (cell) => (typeof cell.figures[place] === "number" ? cell.figures[place] : null);
  const many = cells.length > MEMBERS_IN_CHART;
  const drawn = many ? cells.toSorted((a, b) => amount(b) - amount(a)).slice(0, MEMBERS_IN_CHART) : cells;
  const label = `${state.measure} by ${state.by}${many ? `: the largest ${MEMBERS_IN_CHART}` : ""}`;
  const bars = barChart(label, {
    labels: drawn.map((cell) => cell.members.map(memberName).join(" › ")),
    ticks: drawn.map((cell) => memberName(cell.members.at(-1))),
    series: [{ name: state.measure, values: drawn.map(amount) }],
    axisFormat: compact,
    height: 220,
    numbers: false,
    onPick: (at) => drilled(drawn[at]) && location.assign(cubeHref(state, drilled(drawn[at]))),
  });
  return h(
    "div.grid",
    h("div.stack.tight", h("h3", label), bars),
    dataTable("cells", [...levels.map(member), ...figures], cells, { pageSize: 8 }),
  );
}

function cubeCommand(data, name, path, levels) {
  const test = ([level, member]) =>
    `${sqlName(level)} ${member === null ? "IS NULL" : `= '${member.replaceAll("'", "''")}'`}`;
  return command(
    data,
    "cube",
    name,
    ...(levels.length ? ["--by", levels.join(",")] : []),
    ...(path.length ? ["--where", path.map(test).join(" AND ")] : []),
  );
}
