// The small pieces of which pages are made.

import { h } from '../lib/dom.js';
import { clip, sentence } from '../lib/format.js';
import { href } from '../lib/route.js';

export const heading = (title, about, ...actions) =>
  h('header', { class: 'heading' }, h('div', {}, h('h1', {}, title), about && h('p', {}, about)), h('div', { class: 'actions' }, actions));

export const card = (title, ...content) => h('section', { class: 'card' }, title && h('h2', {}, title), content);

export const empty = (title, ...advice) => h('div', { class: 'empty' }, h('strong', {}, title), advice.map((each) => (each instanceof Node ? each : h('p', {}, each))));

export const command = (...lines) => h('pre', { tabindex: 0 }, lines.join('\n'));

export const note = (...content) => h('p', { class: 'note' }, content);

export const failure = (error) => h('p', { class: 'failure', role: 'alert' }, sentence(error.message));

// A tone is good, warn, bad, accent or plain.
export const badge = (text, tone = 'plain') => h('span', { class: `badge ${tone}` }, text);

export const state = (text, tone = 'plain') => h('span', { class: `state ${tone}` }, text);

// name shows something that a client chose, which may be long or written right to left.
export const name = (text) => h('bdi', { class: 'name' }, clip(text, 200));

export const clientLink = (id) => h('a', { href: href('client', { id }) }, name(id));

export const button = (text, onclick, attributes = {}) => h('button', { type: 'button', onclick, ...attributes }, text);

export const muted = (text) => h('span', { class: 'muted' }, text);

export const facts = (pairs) => h('dl', { class: 'facts' },
  pairs.filter(Boolean).map(([term, value]) => h('div', { 'data-key': term }, h('dt', {}, term), h('dd', {}, value))));

export function tagList(tags) {
  const shown = (values) => values.slice(0, 8).join(', ') + (values.length > 8 ? ` and ${values.length - 8} more` : '');
  const chips = Object.entries(tags ?? {}).map(([key, values]) => h('span', { class: 'tag' }, h('bdi', {}, key), h('bdi', {}, shown(values))));
  return chips.length > 0 ? h('span', { class: 'tags' }, chips) : muted('none');
}

// A column is [title, cell, class]. On a phone, each row becomes a block that repeats the titles.
export const table = (rows, keyOf, columns) => h('table', {},
  h('thead', {}, h('tr', {}, columns.map(([title, , kind]) => h('th', { scope: 'col', class: kind }, title)))),
  h('tbody', {}, rows.map((row, i) => h('tr', { 'data-key': keyOf(row, i) },
    columns.map(([title, cell, kind]) => h('td', { 'data-title': title, class: kind }, h('div', {}, cell(row))))))));
