// What an operator should look at, worst first.

import { get } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { some } from '../lib/format.js';
import { href } from '../lib/route.js';
import { live } from '../ui/live.js';
import { state } from '../ui/widgets.js';

async function load(signal) {
  const few = { limit: 3 };
  const cluster = await get('cluster', {}, signal);
  if (cluster.problem) return { cluster }; // the rest would be refused
  const [uncovered, gaps, webhooks, bridges] = await Promise.all([
    get('successions', { uncovered: true, ...few }, signal),
    get('tags/coverage', few, signal),
    get('webhooks', { limit: 1000 }, signal),
    get('bridges', { limit: 1000 }, signal),
  ]);
  return { cluster, uncovered, gaps, webhooks, bridges };
}

function findings({ cluster, uncovered, gaps, webhooks, bridges }) {
  const nodes = (test) => some(cluster.nodes.filter(test).map((node) => node.name));
  const clients = (page) => page && some(page.items.map((item) => item.client || 'a publisher with no id'), Boolean(page.next));
  const failing = webhooks?.items.filter((hook) => hook.state === 'failed' || hook.state === 'retrying') ?? [];
  const cutOff = bridges?.items.filter((bridge) => bridge.state !== 'connected') ?? [];
  return [
    ['bad', 'Out of touch with the cluster', cluster.problem, href('cluster')],
    ['bad', 'Nodes that are down', nodes((node) => node.state === 'down' && (node.heir || !node.retired)), href('cluster')],
    ['bad', 'Clients with nobody to cover them', clients(uncovered), href('succession', { show: 'uncovered' })],
    ['warn', 'Nodes short of backups', nodes((node) => node.state !== 'down' && node.backups.length < node.backups_wanted), href('cluster')],
    ['warn', 'The group’s Redis is out of use', cluster.group_problem, href('cluster')],
    ['warn', 'Publishers whose tags reach no worker', clients(gaps), href('tags')],
    ['warn', 'Webhooks that are failing', some(failing.map((hook) => hook.id)), href('clients', { search: '$web/hook/' })],
    ['warn', 'Bridges that are failing', some(cutOff.map((bridge) => bridge.id)), href('clients', { search: '$bridge/' })],
  ].filter(([, , detail]) => detail);
}

function view(loaded) {
  const found = findings(loaded);
  if (found.length === 0) return h('p', {}, state('Nothing needs attention.', 'good'));
  return h('ul', { class: 'findings' }, found.map(([tone, title, detail, link]) =>
    h('li', { 'data-key': title }, h('a', { href: link }, state(title, tone), h('bdi', { class: 'muted' }, detail)))));
}

export const attention = (signal) => live(signal, load, view, 2000).element;
