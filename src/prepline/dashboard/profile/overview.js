// The table at a glance: its size, what may need fixing, and a line for each column.

const TOPICS = {
  unreadable: ["bad", "cross"],
  duplicates: ["warn", "same"],
  markers: ["warn", "alert"],
  "stray words": ["warn", "alert"],
  spellings: ["warn", "alert"],
  infinite: ["warn", "bolt"],
  missing: ["quiet", "dash"],
  redundant: ["info", "merge"],
  outliers: ["odd", "bolt"],
};

const topicBadge = (topic) => badge(TOPICS[topic][0], sentence(topic), TOPICS[topic][1]);

const overviewView = {
  id: "overview",
  title: "Overview",
  icon: "gauge",
  question: "What is in this table, and what may need fixing?",
  render: (table) => [sizeTiles(table), findings(table), columnList(table)],
};

function sizeTiles({ rows, columns, duplicates, keys, unreadable }) {
  const nulls = sum(columns, (column) => column.missing);
  return tiles(
    ["Rows", whole(rows), unreadable > 0 && `and ${whole(unreadable)} unreadable`],
    ["Columns", whole(columns.length), `${whole(columns.filter((column) => column.missing).length)} with missing values`],
    ["Missing cells", percent(nulls / (rows * columns.length) || 0), counted(nulls, "cell")],
    ["Duplicate rows", whole(duplicates), percent(duplicates / rows || 0)],
    ["Candidate keys", whole(keys.length), keys.length > 0 && clipped(keys[0].join(" + "), 40)],
  );
}

function findings({ remarks }) {
  if (!remarks.length) return notice("good", "No missing values, duplicates, suspected markers, odd spellings or outliers were found.");
  const columns = [
    { title: "Finding", value: (one) => one.topic, show: topicBadge },
    { title: "Column", value: (one) => one.column, show: (name) => name && columnLink(name) },
    { title: "What was seen", value: (one) => one.text, show: (text) => h("span.finding", text) },
  ];
  return card({ title: "Worth a look", about: "The most serious first." }, dataTable("Findings", columns, remarks, { search: true, pageSize: 8 }));
}

function columnList({ columns, rows }) {
  const spark = (_, column) => {
    const counts = column.histogram?.counts ?? listedValues(column).map(({ count }) => count);
    return counts.length > 0 && sparkBars(`The distribution of ${column.name}`, counts);
  };
  const fields = [
    { title: "Column", value: (column) => column.name, show: columnLink },
    { title: "Type", value: (column) => column.type, show: (type) => tag(clipped(type, 24)) },
    { title: "Missing", value: (column) => column.missing / rows || 0, show: (share) => meter(share) },
    { title: "Distinct", numeric: true, value: (column) => column.distinct },
    { title: "Shape", value: () => "", show: spark },
    { title: "Values", value: typicalValues, show: (text) => h("span.value", text) },
  ];
  return card("Columns", dataTable("Columns", fields, columns, { search: true, pageSize: 25 }));
}

function typicalValues({ min, max, top }) {
  return min === null ? clipped(top.slice(0, 3).map(({ value }) => value).join(" · "), 48) : `${spelled(min)} to ${spelled(max)}`;
}
