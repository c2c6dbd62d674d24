// A line chart of recent readings.

import { h, svg } from '../lib/dom.js';
import { short } from '../lib/format.js';

const shortestSpan = 30_000;
const longestStep = 35_000; // readings that are further apart are not joined

// ceiling is a round number that leaves some room above a value, and halves evenly.
function ceiling(value) {
  const least = Math.max(value * 1.1, 2);
  const unit = 10 ** Math.floor(Math.log10(least));
  return [2, 4, 6, 8, 10].map((step) => step * unit).find((top) => top >= least);
}

function runsOf(readings, key) {
  const runs = [[]];
  for (const reading of readings) {
    const known = reading[key] !== undefined;
    if (!known || reading.time - runs.at(-1).at(-1)?.time > longestStep) runs.push([]);
    if (known) runs.at(-1).push(reading);
  }
  return runs.filter((run) => run.length > 1);
}

const ago = (span) => (span < 90_000 ? `${Math.round(span / 1000)} s ago` : `${Math.round(span / 60_000)} min ago`);

// Each series is { key, label, tone }.
export function chart(title, readings, series) {
  const latest = readings.at(-1);
  const span = Math.max(latest.time - readings[0].time, shortestSpan);
  const top = ceiling(Math.max(...series.flatMap(({ key }) => readings.map((reading) => reading[key] ?? 0))));
  const x = (reading) => (100 - 100 * (latest.time - reading.time) / span).toFixed(2);
  const lines = ({ key, tone }) => svg('g', { class: tone }, runsOf(readings, key).map((run) => {
    const points = run.map((reading) => `${x(reading)},${(100 - 100 * reading[key] / top).toFixed(2)}`).join(' ');
    return [svg('polygon', { points: `${x(run[0])},100 ${points} ${x(run.at(-1))},100` }), svg('polyline', { points })];
  }));
  return h('figure', { class: 'card chart' },
    h('figcaption', {}, h('h2', {}, title), series.map(({ key, label, tone }) =>
      h('span', { class: `state ${tone}` }, `${label} `, h('b', {}, latest[key] === undefined ? '–' : short(latest[key]))))),
    h('div', { class: 'y-axis', 'aria-hidden': 'true' }, [top, top / 2, 0].map((value) => h('span', {}, short(value)))),
    svg('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none', 'aria-hidden': 'true' },
      svg('path', { class: 'grid-lines', d: 'M0 0H100M0 50H100M0 100H100' }), series.toReversed().map(lines)),
    h('div', { class: 'x-axis', 'aria-hidden': 'true' }, h('span', {}, ago(span)), h('span', {}, 'now')));
}
