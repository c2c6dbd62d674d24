// Draws each successor with the clients that lead to it. A client that both has and is
// a successor is drawn in both places, so that no arrows cross.

import { h, svg } from '../lib/dom.js';
import { number, some } from '../lib/format.js';
import { href } from '../lib/route.js';
import { name, state } from '../ui/widgets.js';

const states = {
  online: ['Online', 'good'],
  away: ['Away', 'plain'],
  grace: ['In its grace time', 'warn'],
  covered: ['Handed over', 'accent'],
  waiting: ['Waiting', 'bad'],
};

function edgeOf(ward) {
  if (ward.uncovered) return 'uncovered';
  return ward.state === 'covered' ? 'covered' : 'ready';
}

const keyOf = (party) => `${party.client} ${party.replaced ?? ''}`;

const box = (party, kind, words, tone) => h('a', { class: `party ${kind}`, href: href('client', { id: party.client }), title: party.client, 'data-key': keyOf(party) },
  name(party.client), state(words.filter(Boolean).join(' · '), tone));

function wardBox(ward) {
  const [words, tone] = ward.node_down ? ['Node down', 'bad'] : states[ward.state];
  return box(ward, `ward ${ward.state}`, [words, ward.held && 'by an operator', ward.replaced && 'old session', ward.queued > 0 && `${number(ward.queued)} queued`], tone);
}

function heirBox(heir, wards) {
  const covers = heir.covers?.length ?? wards.filter((ward) => ward.state === 'covered').length;
  if (covers > 0) return box(heir, 'heir covering', [`Covers ${number(covers)}`], 'accent');
  if (heir.state !== 'online') return box(heir, 'heir', [states[heir.state][0]], 'plain');
  return box(heir, 'heir', [heir.offer?.standby ? 'Standby' : 'Ready'], 'good');
}

function nobodyBox(wards) {
  const named = [...new Set(wards.flatMap((ward) => ward.declaration.successors))];
  return h('div', { class: 'party heir nobody', title: `Named: ${some(named)}` }, h('b', {}, 'Nobody'), h('span', { class: 'state bad' }, `Named: ${some(named)}`));
}

// The rows are of one height, so a row's middle is known without measuring.
const edges = (wards) => svg('svg', { viewBox: `0 0 1 ${wards.length}`, preserveAspectRatio: 'none', 'aria-hidden': 'true' },
  wards.map((ward, row) => svg('path', {
    class: edgeOf(ward), 'data-key': keyOf(ward), d: `M0 ${row + 0.5}C.5 ${row + 0.5} .4 ${wards.length / 2} .9 ${wards.length / 2}H1`,
  })));

const family = (key, wards, heir) => h('li', { class: 'family', 'data-key': key },
  h('div', { class: 'wards' }, wards.map(wardBox)), h('div', { class: 'edges' }, edges(wards)), heir);

export function graph(parties) {
  const byHeir = Map.groupBy(parties.filter((party) => party.declaration || party.successor), (ward) => ward.successor ?? '');
  // A successor that is on another page is online, or it would not be one.
  const heirOf = (id) => parties.find((party) => party.client === id && !party.replaced) ?? { client: id, state: 'online' };
  const others = parties.filter((party) => !party.declaration && !party.successor && !byHeir.has(party.client));
  return h('div', { class: 'graph' },
    h('ul', { class: 'families' }, [...byHeir.keys()].sort().map((id) => {
      const wards = byHeir.get(id);
      return family(id, wards, id ? heirBox(heirOf(id), wards) : nobodyBox(wards));
    })),
    others.length > 0 && [h('h2', {}, 'Other offers'), h('div', { class: 'offers' }, others.map((party) => heirBox(party, [])))]);
}
