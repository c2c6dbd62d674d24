// The users that have a connection.

import { h } from '../lib/dom.js';
import { number } from '../lib/format.js';
import { href } from '../lib/route.js';
import { askToBan } from '../ui/ban.js';
import { field, filters } from '../ui/forms.js';
import { liveList } from '../ui/live.js';
import { button, card, clientLink, empty, heading, muted, name, table } from '../ui/widgets.js';

const shownClients = 4;

const terminals = (user) => h('span', { class: 'tags' },
  user.connections.map((connection) => clientLink(connection.client)),
  user.count > shownClients && muted(`and ${number(user.count - shownClients)} more`));

const view = (items) => table(items, (user) => user.name, [
  ['User', (user) => h('a', { href: href('clients', { user: user.name }) }, name(user.name))],
  ['Clients', terminals],
  ['Connections', (user) => number(user.count), 'number'],
  ['', (user) => button('Ban', () => askToBan({ user: user.name }), { class: 'small risky', 'aria-label': `Ban ${user.name}` }), 'number'],
]);

export function users(params, signal) {
  const list = liveList(signal, {
    path: () => 'users',
    query: () => ({ search: params.search, connections: shownClients }),
    view,
    none: () => (params.search
      ? empty('No connected user matches')
      : empty('No user is connected', 'A user is listed while a client is connected under its name. Anonymous clients are under Clients.')),
  });
  return [
    heading('Users', 'Who is connected, and from which clients.'),
    card('', filters(params, list.restart, field('Search by name', 'search', { type: 'search', value: params.search })), list.element),
  ];
}
