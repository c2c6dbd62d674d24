// The dialog that makes a ban.

import { call } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { ask } from './dialog.js';
import { choice, field, row } from './forms.js';
import { name } from './widgets.js';

const kinds = [['client', 'Client id'], ['user', 'User'], ['address', 'Address or range']];
const lengths = [['10', '10 minutes'], ['60', '1 hour'], ['1440', '1 day'], ['', 'Until lifted']];

// askToBan takes { client } or { user }, or else asks whom.
export function askToBan(target) {
  ask({
    title: target ? ['Ban ', target.user ? 'the user ' : '', name(target.client ?? target.user), '?'] : 'Add a ban',
    content: [
      h('p', {}, 'Clients that the ban covers are disconnected, and cannot connect again while it lasts.'),
      !target && row(choice('By', 'kind', kinds), field('Whom', 'whom', { required: true })),
      row(choice('For', 'minutes', lengths, '60'), field('Reason (optional)', 'reason')),
    ],
    verb: 'Ban',
    async act({ kind, whom, minutes, reason }) {
      const until = minutes ? new Date(Date.now() + minutes * 60_000) : undefined;
      await call('POST', 'bans', { body: { ...(target ?? { [kind]: whom.trim() }), reason, until } });
      return 'The ban is in force.';
    },
  });
}
