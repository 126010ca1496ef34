// Each state has a shape of its own, so that colour is never the only signal.

const RING = "M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18z";
const ICONS = {
  brand: "M4 6h16M7.5 12h9M11 18h2",
  tick: "M4.5 12.5l5 5L19.5 7",
  cross: "M6 6l12 12M18 6L6 18",
  alert: "M12 3.5L2.5 20h19zM12 10v4.5M12 17.2v.1",
  bolt: "M13 2.5L5 13.5h6l-1 8l9-11.5h-6z",
  dash: "M6 12h12",
  same: "M6 9h12M6 15h12",
  clock: `${RING}M12 7v5l3 2`,
  info: `${RING}M12 11v5.5M12 7.7v.1`,
  play: "M7 4.5v15l12-7.5z",
  undo: "M8 4L3.5 8.5L8 13M4 8.5h10a5.7 5.7 0 0 1 0 11.5H9",
  flask: "M9 3h6M10 3v6l-5.5 11.5h15L14 9V3",
  lock: "M5 11h14v10H5zM8 11V7.5a4 4 0 0 1 8 0V11",
  download: "M12 3.5v12M7 11l5 5l5-5M4.5 20.5h15",
  theme: `${RING}M12 3v18M12 8l6-2M12 13l8.5-3M12 18l8.5-3`,
  gauge: "M5 19a9 9 0 1 1 14 0M12 14l4-5",
  flow: "M3 4h7v6H3zM14 14h7v6h-7zM6.5 10v7H14",
  shield: "M12 3l8 3v6c0 4.5-3.5 7.8-8 9c-4.5-1.2-8-4.5-8-9V6zM8.5 12l2.5 2.5l4.5-5",
  tray: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  bars: "M5 20v-8M10 20V4M15 20V9M20 20v-5",
  merge: "M3 6h3c5 0 4 6 9 6h6M3 18h3c5 0 4-6 9-6M17.5 8.5L21 12l-3.5 3.5",
  cube: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5l8-4.5M12 12v9",
  table: "M3.5 5h17v14h-17zM3.5 10h17M9.5 10v9",
  file: "M6 3h8l5 5v13H6zM14 3v5h5",
};

function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  svg.setAttribute("class", "icon");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  return fill(svg, path);
}
