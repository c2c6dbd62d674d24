// Starts the dashboard, and shows the page that the address names.

import { forgetToken, hasToken, onUnauthorized } from './lib/api.js';
import { h, patch } from './lib/dom.js';
import { currentRoute, href } from './lib/route.js';
import { followStatus } from './lib/status.js';
import { bans } from './pages/bans.js';
import { client } from './pages/client.js';
import { clients } from './pages/clients.js';
import { cluster } from './pages/cluster.js';
import { explain } from './pages/explain.js';
import { login } from './pages/login.js';
import { overview } from './pages/overview.js';
import { succession } from './pages/succession.js';
import { tags } from './pages/tags.js';
import { topics } from './pages/topics.js';
import { users } from './pages/users.js';
import { showHealth } from './ui/health.js';
import { offerThemes } from './ui/theme.js';
import { empty, heading } from './ui/widgets.js';

// A page is a function of its address's parameters, and of a signal that fires when it is left.
const pages = [
  { name: '', title: 'Overview', build: overview },
  { name: 'clients', title: 'Clients', build: clients },
  { name: 'client', title: 'Client', build: client, under: 'clients' },
  { name: 'users', title: 'Users', build: users },
  { name: 'bans', title: 'Bans', build: bans },
  { name: 'succession', title: 'Succession', build: succession },
  { name: 'cluster', title: 'Cluster', build: cluster },
  { name: 'tags', title: 'Tags', build: tags },
  { name: 'topics', title: 'Topics', build: topics },
  { name: 'explain', title: 'Explain', build: explain },
];
const missing = { title: 'Not found', build: () => [heading('Not found'), empty('There is no such page.', 'Choose one from the menu.')] };

const main = document.querySelector('main');
const signOut = document.querySelector('#sign-out');
let session = new AbortController();
let visit = new AbortController();

function show(page, params) {
  visit.abort();
  visit = new AbortController();
  document.querySelector('dialog')?.close();
  document.title = `${page.title} · HeirMQ`;
  const links = pages.filter((each) => !each.under).map(({ name, title }) =>
    h('a', { href: href(name), 'aria-current': name === (page.under ?? page.name) && 'page' }, title));
  patch(document.querySelector('nav'), !session.signal.aborted && links);
  main.replaceChildren(...page.build(params, visit.signal));
}

function route() {
  const { name, params } = currentRoute();
  show(pages.find((page) => page.name === name) ?? missing, params);
}

function start() {
  session = new AbortController();
  signOut.hidden = !hasToken();
  followStatus(session.signal, showHealth);
  route();
}

function askForToken() {
  if (session.signal.aborted) return;
  session.abort();
  forgetToken();
  document.querySelector('dialog')?.close();
  signOut.hidden = true;
  showHealth({});
  show({ title: 'Sign in', build: () => login(start) });
  main.querySelector('input').focus();
}

addEventListener('hashchange', () => {
  if (session.signal.aborted) return;
  route();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
document.querySelector('#skip').onclick = () => main.focus();
signOut.onclick = askForToken;
onUnauthorized(askForToken);
offerThemes(document.querySelector('#theme'));
start();
