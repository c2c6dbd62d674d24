// The topics of a filter, with their retained and live messages.

import { call } from '../lib/api.js';
import { h, patch } from '../lib/dom.js';
import { bytes, clock, number, payloadOf } from '../lib/format.js';
import { paced } from '../lib/poll.js';
import { href, remember } from '../lib/route.js';
import { ask } from '../ui/dialog.js';
import { checkbox, field, form, row, submit } from '../ui/forms.js';
import { button, card, empty, failure, heading, name, note, state } from '../ui/widgets.js';
import { Feed, maxRetained } from './topics-feed.js';
import { publishBox } from './topics-publish.js';
import { tree } from './topics-tree.js';

const deleteRetained = (topic) => ask({
  title: ['Delete the retained message of ', name(topic), '?'],
  content: 'New subscribers will no longer get it. Present ones are not told.',
  verb: 'Delete',
  act: () => call('DELETE', 'retained', { query: { filter: topic } }).then(() => 'The retained message is deleted.'),
});

function details(feed, topic) {
  const live = feed.live.get(topic);
  const retained = feed.retained.get(topic);
  const show = (key, title, message) => h('div', { 'data-key': key }, note(`${title} · ${bytes(message.size)}`), h('pre', { tabindex: 0 }, payloadOf(message)));
  return (live || retained) && card(name(topic),
    live && show('live', `Seen at ${clock(live.time)}`, live),
    retained && show('retained', `Retained at QoS ${retained.qos}`, retained),
    h('div', { class: 'actions' },
      h('a', { class: 'button small', href: href('explain', { topic }) }, 'Explain'),
      retained && button('Delete retained', () => deleteRetained(topic), { class: 'small risky' })));
}

function listing(feed, view) {
  const error = feed.errors.retained ?? feed.errors.live;
  const any = feed.retained.size + feed.live.size > 0;
  return [
    error && failure(error),
    h('p', { 'data-key': 'state' }, feed.watching ? state('Watching live messages', 'good') : state('Not watching live messages')),
    any && tree(feed, view),
    !any && !error && feed.loaded && empty('No messages yet', 'A topic shows here if it has a retained message, or as soon as a message is published on it. Try the publish box.'),
    feed.moreRetained && note(`Only the first ${number(maxRetained)} retained messages are shown. Narrow the filter to see others.`),
    feed.moreLive && note('There are more live topics than are shown. Narrow the filter to see others.'),
  ];
}

export function topics(params, signal) {
  const list = h('div', { class: 'stack tight' });
  const chosen = h('div');
  let feed;
  let feeding;
  const draw = () => {
    patch(list, listing(feed, view));
    patch(chosen, details(feed, view.chosen));
  };
  const drawSoon = paced(draw);
  const view = {
    open: new Map(),
    set(path, open) {
      view.open.set(path, open);
      draw();
    },
    choose(topic) {
      view.chosen = topic;
      draw();
      chosen.scrollIntoView({ block: 'nearest' });
    },
  };

  // A watch costs the broker a subscriber, so a tab that nobody looks at has none.
  const liveBox = checkbox('Live', 'live', { checked: true, oninput: watch });
  function watch() {
    feed.watch(liveBox.control.checked && !document.hidden);
    draw();
  }
  function load(filter) {
    feeding?.abort();
    feeding = new AbortController();
    view.open.clear();
    feed = new Feed(filter || '#', AbortSignal.any([signal, feeding.signal]), drawSoon);
    watch();
  }
  document.addEventListener('visibilitychange', watch, { signal });
  load(params.filter);

  const chooser = form(({ filter }) => {
    remember({ filter });
    load(filter);
  }, row(field('Topic filter', 'filter', { value: params.filter ?? '#' }), submit('Show', ''), liveBox));
  return [
    heading('Topics', 'Retained messages, and the latest of those published while this page is open.'),
    h('div', { class: 'with-aside' }, card('', chooser, list), h('div', { class: 'stack' }, chosen, card('Publish', publishBox()))),
  ];
}
