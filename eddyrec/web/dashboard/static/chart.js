// A line chart of the last minutes. Its legend gives the latest values, or those under the pointer.

import { byId, h, svg } from "./dom.js";
import { clock } from "./format.js";

const HEIGHT = 132;
const [LEFT, TOP, BOTTOM] = [50, 8, 20];
const GAP_S = 20; // points further apart are not joined

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value * 0.999);
}

/** The unbroken runs of [ts, value]. */
function runs(points, read) {
  const found = [];
  let last = -Infinity;
  for (const point of points) {
    const value = read(point) ?? null;
    if (value !== null && point.ts - last > GAP_S) found.push([]);
    if (value !== null) found.at(-1).push([point.ts, value]);
    last = value === null ? -Infinity : point.ts;
  }
  return found;
}

/** `series` has, by name, a function that reads a point. The axis reaches at least `least`. Returns what draws it. */
export function chart(id, series, format, least) {
  const box = byId(id);
  let points = [];
  let pointer = null;

  function draw() {
    const width = box.clientWidth;
    if (!width || !points.length) return;
    const end = points.at(-1).ts;
    const span = Math.max(end - points[0].ts, 60);
    const lines = Object.values(series).map((read) => runs(points, read));
    const top = roundUp(Math.max(least, ...lines.flat(2).map(([, value]) => value)));
    const x = (ts) => +(width - 3 - ((end - ts) / span) * (width - 3 - LEFT)).toFixed(1);
    const y = (value) => +(TOP + (1 - value / top) * (HEIGHT - TOP - BOTTOM)).toFixed(1);
    const away = (point) => Math.abs(x(point.ts) - (pointer ?? width));
    const chosen = points.reduce((best, point) => (away(point) <= away(best) ? point : best));

    const axes = [0, top / 2, top].map((value) => [
      svg("line", { x1: LEFT, x2: width, y1: y(value), y2: y(value) }),
      svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, value ? format(value) : "0"),
    ]);
    const paths = lines.map((own, n) =>
      own.map((run) => {
        const d = `M${run.map(([ts, value]) => `${x(ts)},${y(value)}`).join("L")}h0`;
        const area = n === 0 && svg("path", { class: "area", d: `${d}V${y(0)}H${x(run[0][0])}Z` });
        return svg("g", { class: `series${n}` }, area, svg("path", { class: "line", d }));
      }),
    );
    const legend = Object.entries(series).map(([name, read], n) =>
      h("span", h(`i.series${n}`), name, h("b", format(read(chosen)))),
    );
    box.replaceChildren(
      svg(
        "svg",
        { class: "chart", height: HEIGHT, "aria-hidden": true },
        axes,
        paths.reverse(),
        pointer !== null && svg("line", { class: "cursor", x1: x(chosen.ts), x2: x(chosen.ts), y1: TOP, y2: y(0) }),
        svg("text", { x: LEFT, y: HEIGHT - 3 }, clock(end - span)),
        svg("text", { x: width, y: HEIGHT - 3, "text-anchor": "end" }, clock(chosen.ts)),
      ),
      h("div.legend", legend),
    );
  }

  function point(at) {
    pointer = at;
    draw();
  }

  box.addEventListener("pointermove", (event) => point(event.clientX - box.getBoundingClientRect().left));
  box.addEventListener("pointerleave", () => point(null));
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(box);
  return (latest) => {
    points = latest;
    draw();
  };
}
