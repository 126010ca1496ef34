// Numbers and times in words. Times are the reader's own; `day` and `instant` are for values in the data.

const numberFormat = (options) => new Intl.NumberFormat("en-US", options).format;
const whole = numberFormat({ maximumFractionDigits: 0 });
const compact = numberFormat({ notation: "compact", maximumSignificantDigits: 3 });
const twoPlaces = numberFormat({ maximumFractionDigits: 2 });
const fourDigits = numberFormat({ maximumSignificantDigits: 4 });

function number(value) {
  if (typeof value !== "number") return String(value ?? "–");
  const size = Math.abs(value);
  if (size >= 1e15 || (size && size < 1e-4)) return value.toExponential(2);
  return size >= 10 ? twoPlaces(value) : fourDigits(value);
}

/** A percentage that is never rounded to 0% or 100%. */
function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  if (share < 1 && share > 0.999) return ">99.9%";
  return `${Number((share * 100).toFixed(1))}%`;
}

const counted = (count, noun, plural = `${noun}s`) => `${whole(count)} ${count === 1 ? noun : plural}`;
const spaced = (name) => name.replaceAll("_", " ");
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${seconds.toFixed(1)} s`;
  return seconds < 5400 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function ago(time) {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 120) return `${counted(minutes, "minute")} ago`;
  return minutes < 2880
    ? `${Math.floor(minutes / 60)} hours ago`
    : `${whole(Math.floor(minutes / 1440))} days ago`;
}

const timeFormat = (options) => {
  const format = new Intl.DateTimeFormat("en-GB", options);
  return (time) => format.format(new Date(time));
};
const shortDate = timeFormat({ day: "numeric", month: "short" });
const clock = timeFormat({ hour: "2-digit", minute: "2-digit" });
const when = (time) => `${shortDate(time)}, ${clock(time)}`;
const fullTime = timeFormat({ dateStyle: "medium", timeStyle: "long" });

/** From seconds since 1970, in UTC. What lies beyond JavaScript's calendar stays a number. */
const instant = (seconds) =>
  new Date(seconds * 1000).toJSON()?.slice(0, -5).replace("T", " ") ?? number(seconds);
const day = (seconds) => instant(seconds).split(" ")[0];
