// Calls the broker's HTTP API. The token lasts as long as the browser's tab.

import { queryOf } from './route.js';

const tokenKey = 'heirmq-token';
const readPatience = 15_000;
let unauthorized = () => {};

export const hasToken = () => sessionStorage.getItem(tokenKey) !== null;
export const keepToken = (token) => sessionStorage.setItem(tokenKey, token);
export const forgetToken = () => sessionStorage.removeItem(tokenKey);
export const onUnauthorized = (handle) => { unauthorized = handle; };

// A Failure's status is 0 if there was no answer.
export class Failure extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const noAnswer = () => new Failure(0, 'the broker does not answer');

export function clientPath(id, rest = '') {
  // A browser resolves these in a path however they are encoded, and would reach another client.
  if (id === '.' || id === '..') throw new Failure(400, `a browser cannot ask about the client "${id}"; use the heirmq command`);
  return `clients/${encodeURIComponent(id)}${rest}`;
}

async function request(method, path, { query, body, signal, token = sessionStorage.getItem(tokenKey) }) {
  const headers = new Headers(body && { 'Content-Type': 'application/json' });
  // A header is bytes, one a character.
  if (token) headers.set('Authorization', `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`);
  const response = await fetch(`api/v1/${path}${queryOf(query)}`, { method, headers, signal, body: body && JSON.stringify(body) })
    .catch(() => { throw noAnswer(); });
  if (response.ok) return response;
  if (response.status === 401) unauthorized();
  const problem = await response.json().catch(() => ({}));
  throw new Failure(response.status, problem.detail ?? `the answer was ${response.status} ${response.statusText}`);
}

export async function call(method, path, options = {}) {
  const response = await request(method, path, options);
  return response.status === 204 ? null : response.json().catch(() => { throw noAnswer(); });
}

export const get = (path, query, signal) =>
  call('GET', path, { query, signal: AbortSignal.any([AbortSignal.timeout(readPatience), signal].filter(Boolean)) });

// follow reads an endless answer of one JSON value a line. It ends only by failing.
export async function follow(path, query, signal, each) {
  const reader = (await request('GET', path, { query, signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ''; ;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Failure(0, 'the connection to the broker has ended');
    const lines = (rest + value).split('\n');
    rest = lines.pop();
    for (const line of lines) each(JSON.parse(line));
  }
}
