// Asks for a token.

import { call, keepToken } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { field, form, submit } from '../ui/forms.js';
import { note } from '../ui/widgets.js';

export function login(signedIn) {
  async function signIn(values) {
    const token = values.token.trim();
    await call('GET', 'status', { token }).catch((error) => {
      throw error.status === 401 ? new Error(error.message.split('; ')[0]) : error;
    });
    keepToken(token);
    signedIn();
  }
  return [h('section', { class: 'card login' }, form(signIn,
    h('h1', {}, 'Sign in'),
    note('Give a token from ', h('code', {}, 'heirmq tokens add'), ', or the admin token. That is in the file ', h('code', {}, 'admin-token'), ' in the broker’s data folder, or in the one that ',
      h('code', {}, '--admin-token-file'), ' names. The browser keeps it until you close this tab.'),
    field('Token', 'token', { type: 'password', required: true, autocomplete: 'current-password' }),
    submit('Sign in')))];
}
