// Says on every page which broker this is, and whether it answers.

import { h, patch } from '../lib/dom.js';
import { clock, sentence } from '../lib/format.js';

function trouble({ status, error, lastHeard }) {
  if (error) return [sentence(error.message), ` ${lastHeard ? `What you see is from ${clock(lastHeard)}. ` : ''}Trying again…`];
  return status?.problem && ['The broker is not ready.', ` ${sentence(status.problem)}`];
}

export function showHealth(health) {
  const { status, error } = health;
  const words = trouble(health);
  document.body.classList.toggle('stale', Boolean(error));
  patch(document.querySelector('#banner'), words && h('p', {}, h('strong', {}, words[0]), words[1]));
  patch(document.querySelector('#broker'),
    error && h('span', { class: 'state bad' }, error.status === 403 ? 'Refused' : 'No answer'),
    status && [h('span', { class: `state ${words ? 'warn' : 'good'}` }, `Node ${status.node}`), h('small', {}, status.version)]);
}
