// The frame of a page: its navigation, its theme, and the view that the address names.

/**
 * `heading(data)` gives {name, kind}, `footer(data)` a remark, and `notices(data)` what stands above every view.
 * A view is {id, title, icon, question, render(data, params), controls(data, params), badge(data)}; the last
 * two may be left out. `carried` names the parameters that last from view to view.
 * Gives {data, update(data)}.
 */
function startApp({ heading, views, footer = () => null, notices = () => null, carried = [] }) {
  const app = { data: parseData(document.getElementById("data").textContent), update };
  const [brand, nav, remark] = [h("div.brand"), h("nav", { "aria-label": "Views" }), h("div.muted.small")];
  const main = h("main", { tabindex: -1 });
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  let shown = null;

  function update(data) {
    app.data = data;
    draw();
  }

  function draw() {
    const { data } = app;
    const { view: wanted, params } = currentRoute();
    const view = views.find(({ id }) => id === wanted) ?? views[0];
    const [focused, scrolled, { name, kind }] = [
      document.activeElement?.dataset.focus,
      scrollY,
      heading(data),
    ];
    const lasting = Object.fromEntries(carried.map((key) => [key, params[key]]));
    const link = (to) => {
      const properties = {
        href: href(to.id, lasting),
        "aria-current": to === view ? "page" : null,
        "data-focus": `view ${to.id}`,
      };
      return h("a", properties, icon(to.icon), to.title, to.badge?.(data));
    };
    fill(brand, icon("brand"), h("div", h("strong", name), h("span.muted.small", kind)));
    fill(nav, views.map(link));
    fill(remark, footer(data));
    const title = h("div", h("h1", view.title), h("p.muted", view.question));
    fill(
      main,
      h("header.spread", title, h("div.row", view.controls?.(data, params))),
      notices(data),
      view.render(data, params),
    );
    document.title = `${view.title} · ${name}`;
    scrollTo(0, view === shown ? scrolled : 0);
    // Drawing replaces the element that had the focus, and a keyboard must not lose its place.
    const again = [...document.querySelectorAll("[data-focus]")].find(
      (element) => element.dataset.focus === focused,
    );
    if (shown && (again || document.activeElement === document.body))
      (again ?? main).focus({ preventScroll: true });
    shown = view;
  }

  function switchTheme() {
    const settings = document.documentElement.dataset;
    settings.theme =
      (settings.theme ?? (prefersDark.matches ? "dark" : "light")) === "dark" ? "light" : "dark";
    draw();
  }

  const theme = h(
    "button",
    { onclick: switchTheme, "aria-label": "Theme: switch between light and dark" },
    icon("theme"),
    h("span", "Theme"),
  );
  const side = h("header.side", h("div.side-inner", brand, nav, h("div.side-foot", remark, theme)));
  document.body.append(
    h("button.skip", { onclick: () => main.focus() }, "Skip to the content"),
    h("div.app", side, main),
  );
  addEventListener("hashchange", draw);
  prefersDark.addEventListener("change", draw);
  draw();
  return app;
}
