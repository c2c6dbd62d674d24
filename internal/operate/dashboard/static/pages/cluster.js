// The nodes, as a picture and as a table.

import { get } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { bytes, count, number, sentence } from '../lib/format.js';
import { live } from '../ui/live.js';
import { card, command, empty, failure, heading, muted, name, note, table } from '../ui/widgets.js';
import { nodeState, picture } from './cluster-picture.js';

const legend = () => h('p', { class: 'legend' },
  h('span', { class: 'covered' }, 'To its first backup'), h('span', { class: 'ready' }, 'To a further backup'),
  muted('Lag is the messages that other nodes hold for a node, until it has stored them.'));

const alone = () => empty('This broker runs alone',
  'Brokers that share a Redis act as one, and back each other up. Start each like this, with a name of its own:',
  command('heirmq serve --cluster redis://localhost:6379 --node a'));

const takeover = ({ node, heir, sessions, waiting_for: awaited }) => note(
  `${heir} is taking over from ${node}, with ${count(sessions, 'session')} yet to move.`,
  awaited.length > 0 && ` It waits for ${awaited.join(', ')}.`);

// A node that only votes has no sessions, so it has none of their figures.
const ofSessions = (cell) => (node) => (node.vote_only ? '' : cell(node));

const nodeTable = (nodes) => table(nodes, (node) => node.name, [
  ['Node', (node) => name(node.name)],
  ['State', nodeState],
  ['Group', (node) => node.group],
  ['Address', (node) => (node.vote_only ? muted('only votes') : node.address)],
  ['Backups', ofSessions((node) => node.backups.join(', ') || muted(node.mode === 'local' ? 'its own disk only' : 'none'))],
  ['Sessions', ofSessions((node) => number(node.sessions)), 'number'],
  ['Size', ofSessions((node) => bytes(node.bytes)), 'number'],
  ['Lag', ofSessions((node) => `${number(node.backlog)} (${bytes(node.backlog_bytes)})`), 'number'],
]);

const notices = (cluster) => (cluster.notices ?? []).filter((text) => text !== cluster.problem).map((text) => note(sentence(text)));

const view = (cluster, width) => h('div', { class: 'stack' },
  cluster.problem && failure({ message: `this may be out of date: ${cluster.problem}` }),
  cluster.group_problem && failure({ message: `the group’s Redis is out of use: ${cluster.group_problem}` }),
  card('', picture(cluster, width), cluster.takeovers.map(takeover), notices(cluster), cluster.name ? legend() : alone()),
  card('Nodes', nodeTable(cluster.nodes)));

export function cluster(_, signal) {
  const { element } = live(signal, (asking) => get('cluster', {}, asking), (loaded) => view(loaded, element.clientWidth));
  return [heading('Cluster', 'Each arrow leads from a node to one that holds a copy of its sessions.'), element];
}
