// Draws topics as a tree of their levels. Only open branches cost anything to draw.

import { h } from '../lib/dom.js';
import { clip, count, number, payloadOf } from '../lib/format.js';
import { badge, button, muted, name } from '../ui/widgets.js';

const shownChildren = 100;
const smallBranch = 30; // one with no more topics than this starts open

const byLevel = new Intl.Collator('en', { numeric: true }).compare;

function rootOf(topics) {
  const root = { children: new Map() };
  for (const topic of topics) {
    let branch = root;
    for (const level of topic.split('/')) {
      if (!branch.children.has(level)) {
        branch.children.set(level, { level, path: branch === root ? level : `${branch.path}/${level}`, topics: 0, children: new Map() });
      }
      branch = branch.children.get(level);
      branch.topics++;
    }
  }
  return root;
}

// The view has: open, a Map of the branches' states; chosen, a topic; toggle(path) and choose(topic).
export function tree(feed, view) {
  const label = (level) => (level ? name(level) : muted('(empty)'));
  function leaf(path, title) {
    const live = feed.live.get(path);
    const message = live ?? feed.retained.get(path);
    return message && button([
      title,
      h('bdi', { class: 'payload' }, clip(payloadOf(message), 120)),
      live && badge(`${number(live.count)} live`, 'good'),
      feed.retained.has(path) && badge('retained', 'accent'),
    ], () => view.choose(path), { class: 'leaf', 'aria-pressed': String(view.chosen === path) });
  }
  function branch({ level, path, topics, children }) {
    // A branch stays as it was first drawn, however it grows.
    if (!view.open.has(path)) view.open.set(path, topics <= smallBranch);
    const open = view.open.get(path);
    return [
      button([label(level), muted(count(topics, 'topic'))], () => view.toggle(path), { class: 'branch', 'aria-expanded': String(open) }),
      open && list(children, leaf(path, muted('(itself)'))),
    ];
  }
  function list(children, own) {
    const sorted = [...children.values()].sort((a, b) => byLevel(a.level, b.level));
    return h('ul', {},
      own && h('li', { 'data-key': '#own' }, own),
      sorted.slice(0, shownChildren).map((child) =>
        h('li', { 'data-key': child.path }, child.children.size > 0 ? branch(child) : leaf(child.path, label(child.level)))),
      sorted.length > shownChildren && h('li', { class: 'note', 'data-key': '#more' }, `And ${number(sorted.length - shownChildren)} more. Narrow the filter to see them.`));
  }
  return h('div', { class: 'tree' }, list(rootOf(new Set([...feed.retained.keys(), ...feed.live.keys()])).children));
}
