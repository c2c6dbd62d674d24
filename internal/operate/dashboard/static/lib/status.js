// Follows the broker's totals on every page, and keeps their recent past for the charts.

import { get } from './api.js';
import { sum } from './format.js';
import { poll, refreshAll } from './poll.js';

const keptTime = 10 * 60_000;

const readings = [];
const news = new EventTarget();

const counters = {
  received: (status) => status.messages_received,
  sent: (status) => status.messages_sent,
  dropped: (status) => sum(status.dropped),
  refused: (status) => sum(status.refused),
};

// A reading has no rates if it cannot be compared with the one before: the counters
// start again with a broker, and a cluster's leave out the nodes that are missing.
function readingOf(status, before) {
  const reading = { time: Date.now(), status, online: status.online, sessions: status.sessions, queued: status.queued };
  if (!before || String(before.status.missing) !== String(status.missing)) return reading;
  for (const [name, count] of Object.entries(counters)) {
    const growth = count(status) - count(before.status);
    if (growth >= 0) reading[name] = growth * 1000 / (reading.time - before.time);
  }
  return reading;
}

function record(status, away) {
  // Over a very short time, a single message would look like a burst.
  if (Date.now() - readings.at(-1)?.time < 500) return;
  readings.push(readingOf(status, !away && readings.at(-1)));
  while (readings[0].time < Date.now() - keptTime) readings.shift();
  news.dispatchEvent(new Event('reading'));
}

export function followStatus(signal, show) {
  let away = false;
  poll(signal, (turn) => get('status', {}, turn), ({ value, error }) => {
    if (value) record(value, away);
    if (value && away) refreshAll();
    away = !value;
    show({ status: value, error, lastHeard: readings.at(-1)?.time });
  });
}

// onReadings calls show with all the readings, oldest first, now and after each new one.
export function onReadings(signal, show) {
  news.addEventListener('reading', () => show(readings), { signal });
  if (readings.length > 0) show(readings);
}
