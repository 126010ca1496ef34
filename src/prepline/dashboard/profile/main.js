// Starts the profile's page. A workbook or a database has several tables, of which the address names one.

const chosenTable = (data) => data.tables[Number(currentRoute().params.table)] ?? data.tables[0];

function tablePicker(data) {
  const options = data.tables.map((table, place) => [place, table.name]);
  return options.length > 1 && picker("Table", options, data.tables.indexOf(chosenTable(data)), (table) => go({ table, column: null }));
}

startApp({
  heading: (data) => ({ name: chosenTable(data).name, kind: "Profile" }),
  views: [overviewView, columnsView, structureView].map((view) => ({
    ...view,
    controls: tablePicker,
    render: (data, params) => view.render(chosenTable(data), params),
  })),
  carried: ["table"],
  notices: (data) => chosenTable(data).notes.map((text) => notice("quiet", text)),
});
