// Starts the dashboard, keeps its ages true, and follows new runs where it is served.

const SECONDS_BETWEEN_QUESTIONS = 2;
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

/** Gives {news} or {error}. The news is null where nothing has changed. */
async function askForNews() {
  try {
    const response = await fetch(`news?${app.data.version}`);
    const text = await response.text();
    return response.ok ? { news: parseData(text) } : { error: `This page is no longer up to date. ${text}` };
  } catch {
    return { error: "The dashboard's server does not answer, so this page no longer follows new runs." };
  }
}

function follow() {
  setTimeout(async () => {
    const { news, error = null } = document.hidden ? { error: trouble } : await askForNews();
    follow();
    if (!news && error === trouble) return;
    trouble = error;
    app.update(news ?? app.data);
  }, SECONDS_BETWEEN_QUESTIONS * 1000);
}

if (app.data.served) follow();
