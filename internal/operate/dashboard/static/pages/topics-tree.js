// Draws topics as a tree of their levels. Only open branches cost anything to draw.

import { h } from '../lib/dom.js';
import { clip, count, number, payloadOf } from '../lib/format.js';
import { badge, button, muted, name } from '../ui/widgets.js';

const shownChildren = 100;
const smallTree = 100; // in one of no more topics than this, branches are open until they are closed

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

// The view has: open, a Map of the branches that the user has set; chosen, a topic; set(path, open) and choose(topic).
export function tree(feed, view) {
  const all = new Set([...feed.retained.keys(), ...feed.live.keys()]);
  const focused = document.activeElement?.closest('.tree li')?.dataset.key;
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
    // The tree's growth must not close a branch that the user is in.
    if (!view.open.has(path) && focused?.startsWith(`${path}/`)) view.open.set(path, true);
    const open = view.open.get(path) ?? all.size <= smallTree;
    const own = leaf(path, muted('(itself)'));
    return [
      button([label(level), muted(count(topics, 'topic'))], () => view.set(path, !open), { class: 'branch', 'aria-expanded': String(open) }),
      open && list(children, own && h('li', { 'data-key': `${path}/#` }, own)),
    ];
  }
  function list(children, own) {
    const sorted = [...children.values()].sort((a, b) => byLevel(a.level, b.level));
    return h('ul', {},
      own,
      sorted.slice(0, shownChildren).map((child) =>
        h('li', { 'data-key': child.path }, child.children.size > 0 ? branch(child) : leaf(child.path, label(child.level)))),
      sorted.length > shownChildren && h('li', { class: 'note', 'data-key': '#more' }, `And ${number(sorted.length - shownChildren)} more. Narrow the filter to see them.`));
  }
  return h('div', { class: 'tree' }, list(rootOf(all).children));
}
