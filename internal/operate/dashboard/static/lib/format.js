// Turns numbers, times and payloads into text.

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const rounded = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

export const number = (value) => whole.format(value);
export const short = (value) => rounded.format(Math.round(value * 10) / 10);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? '' : 's'}`;
export const sum = (counts) => Object.values(counts ?? {}).reduce((total, each) => total + each, 0);
export const clock = (time) => new Date(time).toLocaleTimeString();
export const moment = (time) => new Date(time).toLocaleString();
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
export const clip = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(size || 1) / 10), 4);
  return `${Number((size / 1024 ** power).toFixed(1))} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

// some names the first few of a list, of which more may be unknown.
export function some(names, more = false) {
  const shown = names.slice(0, 3).map((name) => clip(name, 60)).join(', ');
  return more || names.length > 3 ? `${shown} and more` : shown;
}

// payloadOf gives a message's payload as text if it is UTF-8, and otherwise in hex.
export function payloadOf({ payload, size }) {
  const data = Uint8Array.from(atob(payload), (character) => character.charCodeAt(0));
  const cut = data.length < size;
  const end = cut ? '…' : '';
  try {
    return new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(data, { stream: cut }) + end;
  } catch {
    return `hex: ${Array.from(data, (byte) => byte.toString(16).padStart(2, '0')).join(' ')}${end}`;
  }
}
