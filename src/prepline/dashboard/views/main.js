// Starts the dashboard, refreshes its relative times, and polls for new runs if it is served.

const SECONDS_BETWEEN_POLLS = 2;
let trouble = null;

const app = startApp({
  heading: (data) => ({ name: data.name, kind: "Data quality" }),
  views: [overviewView, runView, checksView, quarantineView, columnsView, integrationView, outputsView],
  carried: ["run", "of"],
  footer: (data) =>
    data.served
      ? badge(trouble ? "warn" : "good", trouble ? "Not live" : "Live", trouble ? "alert" : "play")
      : ["Written ", age(data.written_at)],
  notices: (data) => [
    trouble && notice("warn", h("p.lines", trouble)),
    data.release_error && notice("warn", data.release_error),
  ],
});

setInterval(
  () => document.querySelectorAll("time").forEach((time) => fill(time, ago(time.dateTime))),
  20_000,
);

/** Returns {update} or {error}. The update is null if nothing has changed. */
async function poll() {
  try {
    const response = await fetch(`updates?${app.data.version}`);
    const text = await response.text();
    return response.ok ? { update: parseData(text) } : { error: `This page is no longer up to date. ${text}` };
  } catch {
    return { error: "The dashboard's server does not answer, so this page no longer follows new runs." };
  }
}

function follow() {
  setTimeout(async () => {
    const { update, error = null } = document.hidden ? { error: trouble } : await poll();
    follow();
    if (!update && error === trouble) return;
    trouble = error;
    app.update(update ?? app.data);
  }, SECONDS_BETWEEN_POLLS * 1000);
}

if (app.data.served) follow();
