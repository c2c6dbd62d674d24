// The bans in force.

import { call } from '../lib/api.js';
import { moment } from '../lib/format.js';
import { askToBan } from '../ui/ban.js';
import { ask } from '../ui/dialog.js';
import { field, filters } from '../ui/forms.js';
import { liveList } from '../ui/live.js';
import { badge, button, card, empty, heading, muted, name, table } from '../ui/widgets.js';

const kindOf = (ban) => ['client', 'user', 'address'].find((kind) => ban[kind]);
const whom = (ban) => ban[kindOf(ban)];

const lift = (ban) => ask({
  title: ['Lift the ban on ', name(whom(ban)), '?'],
  content: 'The clients that it covers can connect again at once.',
  verb: 'Lift ban',
  act: () => call('DELETE', `bans/${encodeURIComponent(ban.id)}`).then(() => 'The ban is lifted.'),
});

const view = (items) => table(items, (ban) => ban.id, [
  ['Whom', (ban) => name(whom(ban))],
  ['By', (ban) => [badge(kindOf(ban)), ban.automatic && badge('automatic', 'warn')]],
  ['Reason', (ban) => ban.reason ?? muted('none given')],
  ['Until', (ban) => (ban.until ? moment(ban.until) : muted('no end'))],
  ['', (ban) => button('Lift', () => lift(ban), { class: 'small', 'aria-label': `Lift the ban on ${whom(ban)}` }), 'number'],
]);

export function bans(params, signal) {
  const list = liveList(signal, {
    path: () => 'bans',
    query: () => ({ search: params.search }),
    view,
    none: () => (params.search
      ? empty('No ban matches', 'The search looks for a part of the text, so an address does not find the range that holds it.')
      : empty('Nobody is banned', 'Add a ban to keep out a client id, a user or a range of addresses.')),
  });
  return [
    heading('Bans', 'Who may not connect.', button('Add a ban', () => askToBan(), { class: 'primary' })),
    card('', filters(params, list.restart, field('Search by id, user, address or reason', 'search', { type: 'search', value: params.search })), list.element),
  ];
}
