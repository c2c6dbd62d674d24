// The totals, their charts, and what needs attention.

import { h, patch } from '../lib/dom.js';
import { bytes, count, number } from '../lib/format.js';
import { href } from '../lib/route.js';
import { onReadings } from '../lib/status.js';
import { chart } from '../ui/chart.js';
import { dropReasons, reasonTable, refusalReasons } from '../ui/reasons.js';
import { card, command, empty, heading } from '../ui/widgets.js';
import { attention } from './overview-attention.js';

const charts = {
  'Messages a second': [{ key: 'received', label: 'In', tone: 'accent' }, { key: 'sent', label: 'Out', tone: 'good' }],
  'Connections': [{ key: 'online', label: 'Online', tone: 'accent' }, { key: 'sessions', label: 'Sessions', tone: 'plain' }],
  'Queue depth': [{ key: 'queued', label: 'Queued', tone: 'accent' }],
  'Drops a second': [{ key: 'dropped', label: 'Dropped', tone: 'bad' }, { key: 'refused', label: 'Refused', tone: 'warn' }],
};

const tile = (page, title, value, detail) =>
  h('a', { class: 'card tile', href: href(page) }, h('span', {}, title), h('b', {}, number(value)), h('small', {}, detail));

const tiles = (status) => [
  tile('clients', 'Clients online', status.online, `of ${count(status.sessions, 'session')}`),
  tile('topics', 'Messages received', status.messages_received, `${number(status.retained)} retained`),
  tile('clients', 'Queued', status.queued, `${bytes(status.disk_bytes)} stored in all`),
  tile('succession', 'Hand-overs', status.hand_overs, `${count(status.inherited, 'message')} inherited`),
];

const welcome = () => card('', empty('No clients yet',
  'Point any MQTT client at the broker. With the default address, try these in two terminals:',
  command("mosquitto_sub -i reader -q 1 -t 'hello/#'", 'mosquitto_pub -q 1 -t hello/world -m hi')));

function losses(status) {
  const dropped = reasonTable(status.dropped, dropReasons);
  const refused = reasonTable(status.refused, refusalReasons);
  return [dropped && card('Dropped since the start', dropped), refused && card('Refused since the start', refused)];
}

export function overview(_, signal) {
  const totals = h('div', { class: 'tiles' });
  const first = h('div');
  const plots = h('div', { class: 'pair' });
  const lost = h('div', { class: 'pair' });
  onReadings(signal, (readings) => {
    const { status } = readings.at(-1);
    patch(totals, tiles(status));
    patch(first, status.sessions === 0 && status.messages_received === 0 && welcome());
    patch(plots, Object.entries(charts).map(([title, series]) => chart(title, readings, series)));
    patch(lost, losses(status));
  });
  return [heading('Overview'), first, totals, card('Needs attention', attention(signal)), plots, lost];
}
