// The list of sessions.

import { number } from '../lib/format.js';
import { choice, field, filters } from '../ui/forms.js';
import { liveList } from '../ui/live.js';
import { card, clientLink, command, empty, heading, muted, name, state, table } from '../ui/widgets.js';

export function presence(client) {
  if (client.node_down) return state('Node down', 'bad');
  if (client.online) return state('Online', 'good');
  return state(client.ended ? 'Ended' : 'Offline');
}

const view = (items) => table(items, (client) => client.id, [
  ['Client', (client) => clientLink(client.id)],
  ['State', presence],
  ['User', (client) => (client.user ? name(client.user) : muted('anonymous'))],
  ['Node', (client) => client.node],
  ['Subscriptions', (client) => number(client.subscriptions.length), 'number'],
  ['Queued', (client) => number(client.queued), 'number'],
  ['Dropped', (client) => number(client.dropped), 'number'],
]);

export function clients(params, signal) {
  const list = liveList(signal, {
    path: () => 'clients',
    query: () => ({ search: params.search, user: params.user, online: params.online }),
    view,
    none: () => (params.search || params.user || params.online
      ? empty('No client matches', 'The search looks for a part of the id, and minds capitals. A user’s name must be whole.')
      : empty('No clients yet', 'A client is listed here as soon as it connects:', command("mosquitto_sub -i reader -q 1 -t 'hello/#'"))),
  });
  return [
    heading('Clients', 'Every session, online or not.'),
    card('', filters(params, list.restart,
      field('Search by id', 'search', { type: 'search', value: params.search }),
      field('User', 'user', { value: params.user }),
      choice('State', 'online', [['', 'Any'], ['true', 'Online'], ['false', 'Offline']], params.online)),
    list.element),
  ];
}
