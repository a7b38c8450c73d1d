// Numbers and times for people. What is not known is a dash, and never a zero.

const known = (write) => (value) => (value === null || value === undefined ? "–" : write(value));
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = known((value) => Math.round(value).toLocaleString("en"));
export const short = known((value) => SHORT.format(value));
export const score = known((value) => value.toFixed(3));
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export const duration = known((seconds) => {
  if (!seconds) return "0 s";
  if (seconds < 0.9995) return `${+(seconds * 1000).toPrecision(seconds < 0.1 ? 2 : 3)} ms`;
  if (seconds < 120) return `${+seconds.toPrecision(seconds < 10 ? 2 : 3)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
});

export const bytes = known((value) => {
  const power = Math.min(Math.floor(Math.log10(Math.max(value, 1) / 0.9995) / 3), 4);
  return `${+(value / 1000 ** power).toPrecision(3)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
});

const dated = (options) => (ts) => new Date(ts * 1000).toLocaleString(undefined, options);
export const clock = dated({ timeStyle: "medium", hourCycle: "h23" });
export const moment = dated({ dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });
export const day = dated({ dateStyle: "medium", timeZone: "UTC" });
