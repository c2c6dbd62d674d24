// Addresses within the dashboard, such as #/client?id=pump-1.

// queryOf leaves out what is empty.
export function queryOf(params = {}) {
  const pairs = Object.entries(params).filter(([, value]) => value !== undefined && value !== '');
  return pairs.map(([name, value], i) => `${i ? '&' : '?'}${name}=${encodeURIComponent(value)}`).join('');
}

export const href = (name, params) => `#/${name}${queryOf(params)}`;

export function currentRoute() {
  const [name, ...query] = location.hash.replace(/^#\/?/, '').split('?');
  return { name, params: Object.fromEntries(new URLSearchParams(query.join('?'))) };
}

// remember puts a page's state in its address, without showing the page anew.
export const remember = (params) => history.replaceState(null, '', href(currentRoute().name, params));
