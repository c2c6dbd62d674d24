// One session: its subscriptions, drops and queue, and what an operator can do to it.

import { call, clientPath, get } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { bytes, clip, count, moment, number, payloadOf } from '../lib/format.js';
import { href } from '../lib/route.js';
import { askToBan } from '../ui/ban.js';
import { ask } from '../ui/dialog.js';
import { live, liveList } from '../ui/live.js';
import { dropReasons, reasonTable } from '../ui/reasons.js';
import { editTags } from '../ui/tag-editor.js';
import { badge, button, card, empty, facts, heading, muted, name, note, table, tagList } from '../ui/widgets.js';
import { presence } from './clients.js';

const shownSubscriptions = 200;

const kick = (id) => ask({
  title: ['Kick ', name(id), '?'],
  content: 'Its connection is closed. That counts as a failure, so its will is sent and its successor takes over. It may connect again.',
  verb: 'Kick',
  act: () => call('DELETE', clientPath(id, '/connection')).then(() => 'The connection is closed.'),
});

const purge = (id) => ask({
  title: ['Purge the queue of ', name(id), '?'],
  content: 'The messages that wait for it are dropped for good.',
  verb: 'Purge',
  act: () => call('DELETE', clientPath(id, '/queue')).then(({ purged }) => `${count(purged, 'message')} purged.`),
});

const end = (id) => ask({
  title: ['End the session of ', name(id), '?'],
  content: 'Its subscriptions and its queue are dropped for good. No successor inherits them.',
  verb: 'End session',
  async act() {
    await call('DELETE', clientPath(id));
    location.hash = href('clients');
    return 'The session has ended.';
  },
});

function sessionKind(session) {
  if (session.ended) return 'Kept for its successor';
  return session.persistent ? 'Persistent' : 'Ends with its connection';
}

const summary = (session) => facts([
  ['State', presence(session)],
  ['User', session.user ? h('a', { href: href('clients', { user: session.user }) }, name(session.user)) : muted('anonymous')],
  ['Node', session.node],
  session.address && ['Address', session.address],
  session.protocol && ['Protocol', session.protocol],
  session.offline_since && ['Offline since', moment(session.offline_since)],
  ['Session', sessionKind(session)],
  ['Queued', `${number(session.queued)} (${bytes(session.queued_bytes)})`],
  ['In flight', number(session.in_flight)],
  session.set_aside > 0 && ['Set aside', number(session.set_aside)],
  ['Tags', tagList(session.tags)],
]);

function subscriptions(all) {
  if (all.length === 0) return note('It has not subscribed to anything.');
  return [
    table(all.slice(0, shownSubscriptions), (each) => each.filter, [
      ['Filter', (each) => [name(each.filter), each.no_local && badge('no local'), each.tag_keys && badge(`by ${each.tag_keys.join(', ')}`, 'accent')]],
      ['QoS', (each) => each.qos, 'number'],
    ]),
    all.length > shownSubscriptions && note(`And ${number(all.length - shownSubscriptions)} more.`),
  ];
}

const details = (session) => h('div', { class: 'stack' },
  card('', summary(session), h('div', { class: 'actions' },
    button('Edit tags', () => editTags(session.id, session.tags)),
    h('a', { class: 'button', href: href('succession', { search: session.id }) }, 'Succession'),
    button('Kick', () => kick(session.id), { class: 'risky', disabled: !session.online }),
    button('Ban', () => askToBan({ client: session.id }), { class: 'risky' }),
    button('Purge queue', () => purge(session.id), { class: 'risky' }),
    button('End session', () => end(session.id), { class: 'risky' }))),
  h('div', { class: 'pair' },
    card('Subscriptions', subscriptions(session.subscriptions)),
    card('Drops', reasonTable(session.drops, dropReasons) || note('No message for it has been dropped.'))));

const queueStates = { in_flight: ['In flight', 'accent'], queued: ['Queued'], set_aside: ['Set aside', 'warn'], inherited: ['Inherited', 'accent'] };

const queue = (messages) => table(messages, (_, place) => place, [
  ['Topic', (message) => name(message.topic)],
  ['Payload', (message) => h('bdi', { class: 'payload' }, clip(payloadOf(message), 300))],
  ['From', (message) => name(message.publisher ?? '')],
  ['State', (message) => badge(...queueStates[message.state])],
  ['QoS', (message) => message.qos, 'number'],
  ['Size', (message) => bytes(message.size), 'number'],
]);

export function client({ id = '' }, signal) {
  const waiting = card('Queue');
  waiting.hidden = true;
  let queueShown; // stops the queue's polling
  function showQueue(shown) {
    if (waiting.hidden !== shown) return;
    waiting.hidden = !shown;
    queueShown?.abort();
    queueShown = new AbortController();
    waiting.querySelector('.live')?.remove();
    if (!shown) return;
    waiting.append(liveList(AbortSignal.any([signal, queueShown.signal]), {
      path: () => clientPath(id, '/queue'), limit: 20, view: queue, none: () => note('No message waits for it.'),
    }).element);
  }
  const load = (asking) => get(clientPath(id), {}, asking).catch((error) => {
    if (error.status !== 404) throw error;
  });
  const session = live(signal, load, (found) => {
    showQueue(Boolean(found));
    return found ? details(found) : card('', empty('This client has no session', 'It has not connected yet, or its session has ended. It will show here when it connects.'));
  });
  return [heading(name(id), h('a', { href: href('clients') }, 'All clients')), session.element, waiting];
}
