// Labelled fields, and forms that show their own failures.

import { h, patch } from '../lib/dom.js';
import { remember } from '../lib/route.js';
import { failure } from './widgets.js';

const labelled = (label, control) => h('label', { class: 'field' }, h('span', {}, label), control);
const verbatim = { autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false' };

export const field = (label, name, attributes = {}) => labelled(label, h('input', { name, ...verbatim, ...attributes }));

export const textArea = (label, name) => labelled(label, h('textarea', { name, rows: 3, ...verbatim }));

export const checkbox = (label, name, attributes = {}) => h('label', { class: 'check' }, h('input', { type: 'checkbox', name, ...attributes }), label);

// Options are [value, text].
export const choice = (label, name, options, chosen) =>
  labelled(label, h('select', { name }, options.map(([value, text]) => h('option', { value, selected: value === chosen }, text))));

export const qosChoice = (chosen = '1') => choice('QoS', 'qos', ['0', '1', '2'].map((qos) => [qos, qos]), chosen);

export const submit = (text, kind = 'primary') => h('button', { class: kind }, text);

export const row = (...controls) => h('div', { class: 'row' }, controls);

const valuesOf = (element) => Object.fromEntries(new FormData(element));

// form calls act with its values, once at a time.
export function form(act, ...content) {
  const outcome = h('div', { class: 'outcome' });
  const element = h('form', {}, content, outcome);
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = 'true';
    patch(outcome);
    try {
      await act(valuesOf(element));
    } catch (error) {
      patch(outcome, failure(error));
    }
    element.ariaBusy = null;
  };
  return element;
}

// filters keeps a page's params and address in step with its controls, as the user types.
export function filters(params, changed, ...controls) {
  let timer;
  const apply = () => {
    clearTimeout(timer);
    if (!element.isConnected) return;
    remember(Object.assign(params, valuesOf(element)));
    changed();
  };
  const element = h('form', {
    role: 'search',
    oninput: () => { clearTimeout(timer); timer = setTimeout(apply, 150); },
    onsubmit: (event) => { event.preventDefault(); apply(); },
  }, row(controls));
  return element;
}
