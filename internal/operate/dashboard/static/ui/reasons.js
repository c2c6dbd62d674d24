// Why messages were dropped or refused, in words.

import { number } from '../lib/format.js';
import { muted, name, table } from './widgets.js';

export const dropReasons = {
  expired: 'Expired while it waited',
  queue_full: 'The oldest in a queue at its limit',
  slow: 'QoS 0, and the client read too slowly',
  offline: 'QoS 0, and the client was away',
  denied: 'The client may not read the topic',
  too_large: 'Over the client’s packet size',
  session_ended: 'Still queued when the session ended',
  purged: 'Purged by an operator',
  not_inherited: 'QoS 0, and the successor could not take it',
  control_characters: 'A control character in the topic',
};

export const refusalReasons = {
  denied: 'The publisher may not write the topic',
  acl_unavailable: 'The ACL hook failed',
  queue_full: 'A subscriber’s queue was full',
  retained_full: 'Too many retained messages',
  disk_full: 'The disk was full',
  memory_full: 'Memory was near its bound',
  too_few_copies: 'The node had too few backups',
  bridge_loop: 'It had come back over a bridge',
  not_bridged: 'A bridge could not take it in',
  node_backlog_full: 'Too much waited for a node that was down',
  rate_limit: 'A web publisher was over its rate',
  held_full: 'Too much waited behind a gap in a sequence',
  sequences_full: 'Too many open sequences',
  control_characters: 'A control character in the topic',
};

// reasonTable is false if nothing has been counted.
export function reasonTable(counts, meanings) {
  const rows = Object.entries(counts ?? {}).filter(([, count]) => count > 0);
  return rows.length > 0 && table(rows, ([reason]) => reason, [
    ['Reason', ([reason]) => name(reason)],
    ['Meaning', ([reason]) => muted(meanings[reason])],
    ['Messages', ([, count]) => number(count), 'number'],
  ]);
}
