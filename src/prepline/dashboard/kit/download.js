// Rows as a CSV file that a spreadsheet opens as text and numbers, never as formulas.

const FORMULA = /^(\s*[=+\-@＝＋－＠]|[\t\r\n])/;
const PLAIN_NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

function csvCell(value) {
  if (value === null || value === undefined) return "";
  const text = String(value);
  const safe = FORMULA.test(text) && !PLAIN_NUMBER.test(text) ? `'${text}` : text;
  return `"${safe.replaceAll('"', '""')}"`;
}

/** `rows()` gives lists, the header first. */
function downloadButton(fileName, rows) {
  function onclick() {
    const lines = rows().map((row) => `${row.map(csvCell).join(",")}\r\n`);
    // Without the byte order mark, Excel does not read UTF-8.
    const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
    h("a", { href, download: fileName }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  return h("button", { onclick }, icon("download"), "Download CSV");
}
