// Asks before a change, and tells of it afterwards.

import { h, patch } from '../lib/dom.js';
import { refreshAll } from '../lib/poll.js';
import { form, submit } from './forms.js';
import { button } from './widgets.js';

let toastTimer;

// done says that a change has been made, and shows its effect.
export function done(words) {
  const toast = document.querySelector('#toast');
  patch(toast, h('p', {}, words));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => patch(toast), 5000);
  refreshAll();
}

// ask opens a dialog, which stays until it is cancelled or act has succeeded. Act gets
// the values of the content's fields, and returns words for what it has done.
export function ask({ title, content, verb, kind = 'danger', act }) {
  const dialog = h('dialog', { 'aria-labelledby': 'dialog-title' }, form(
    async (values) => {
      const words = await act(values);
      dialog.close();
      done(words);
    },
    h('h2', { id: 'dialog-title' }, title),
    typeof content === 'string' ? h('p', {}, content) : content,
    h('div', { class: 'actions' }, button('Cancel', () => dialog.close()), submit(verb, kind)),
  ));
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}
