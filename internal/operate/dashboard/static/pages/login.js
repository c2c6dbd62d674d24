// Asks for the admin token.

import { call, keepToken } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { field, form, submit } from '../ui/forms.js';
import { note } from '../ui/widgets.js';

export function login(signedIn) {
  async function signIn(values) {
    const token = values.token.trim();
    await call('GET', 'status', { token }).catch((error) => {
      throw error.status === 401 ? new Error('that is not the broker’s token') : error;
    });
    keepToken(token);
    signedIn();
  }
  return [h('section', { class: 'card login' }, form(signIn,
    h('h1', {}, 'Sign in'),
    note('The token is in the file ', h('code', {}, 'admin-token'), ' in the broker’s data folder, or in the one that ',
      h('code', {}, '--admin-token-file'), ' names. The browser keeps it until you close this tab.'),
    field('Admin token', 'token', { type: 'password', required: true, autocomplete: 'current-password' }),
    submit('Sign in')))];
}
