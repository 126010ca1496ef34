// The current view is kept in the URL, as #view?name=value, so that links and the back button work.

function currentRoute() {
  const [view, query] = location.hash.slice(1).split("?");
  return { view, params: Object.fromEntries(new URLSearchParams(query)) };
}

function href(view, params = {}) {
  const query = String(
    new URLSearchParams(Object.entries(params).filter(([, value]) => (value ?? null) !== null)),
  );
  return query ? `#${view}?${query}` : `#${view}`;
}

/** The present address with some parameters changed; null removes one. */
function hrefWith(changes) {
  const { view, params } = currentRoute();
  return href(view, { ...params, ...changes });
}

function go(changes) {
  location.hash = hrefWith(changes);
}
