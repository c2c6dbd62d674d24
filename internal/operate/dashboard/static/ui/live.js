// Parts of a page that keep themselves up to date.

import { get } from '../lib/api.js';
import { h, patch } from '../lib/dom.js';
import { poll } from '../lib/poll.js';
import { button, failure, note } from './widgets.js';

// live shows the view of what load gives. After a failure the last view stays, dimmed.
export function live(signal, load, view, rest) {
  const problem = h('div');
  const content = h('div', {}, note('Loading…'));
  let loaded = false;
  const refresh = poll(signal, load, ({ value, error }) => {
    // The banner tells of a broker that is away.
    patch(problem, error && !(error.status === 0 && document.body.classList.contains('stale')) && failure(error));
    content.classList.toggle('outdated', Boolean(error));
    if (!error || !loaded) patch(content, !error && view(value));
    loaded ||= !error;
  }, rest);
  return { element: h('div', { class: 'live' }, problem, content), refresh };
}

// liveList is live for one page of a list at a time, so that its length does not matter.
// Path and query are functions. Restart goes back to the first page.
export function liveList(signal, { path, query = () => ({}), limit = 50, view, none }) {
  let trail = []; // where each page after the first begins
  const turn = (to) => {
    trail = to;
    refresh();
  };
  async function load(asking) {
    const from = trail;
    const page = await get(path(), { ...query(), limit, after: from.at(-1) }, asking);
    if (page.items.length > 0 || from.length === 0) return { ...page, from };
    trail = from.slice(0, -1); // the list has shrunk
    return load(asking);
  }
  // A button that is disabled outright would drop the focus.
  const step = (text, to) => button(text, () => to && turn(to), { class: 'small', 'aria-disabled': String(!to) });
  const pager = ({ from, next }) => (from.length > 0 || next) && h('div', { class: 'pager', 'data-key': 'pager' },
    step('Previous', from.length > 0 && from.slice(0, -1)), `Page ${from.length + 1}`, step('Next', next && [...from, next]));
  const { element, refresh } = live(signal, load, (page) => (page.items.length > 0 ? [view(page.items), pager(page)] : none()));
  return { element, restart: () => turn([]) };
}
