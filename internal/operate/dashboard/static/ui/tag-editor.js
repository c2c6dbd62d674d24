// The dialog that edits one client's tags.

import { call, clientPath, get } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { ask } from './dialog.js';
import { field, row } from './forms.js';
import { button, name, note } from './widgets.js';

// A value that a plain list would change is written as a JSON string.
const write = (values) => values.map((value) => (/^\s|\s$|[,"\p{Cc}]/u.test(value) ? JSON.stringify(value) : value)).join(', ');

function read(text) {
  const items = (text.match(/\s*"(?:[^"\\]|\\.)*"\s*(?=,|$)|[^,]+/g) ?? []).map((item) => item.trim()).filter(Boolean);
  return items.map((item) => {
    try {
      return item.startsWith('"') ? JSON.parse(item) : item;
    } catch {
      throw new Error(`the value ${item} is not quoted properly`);
    }
  });
}

function tagsOf(rows) {
  const tags = new Map();
  for (const each of rows.children) {
    const [keyInput, valuesInput] = each.querySelectorAll('input');
    const key = keyInput.value === keyInput.defaultValue ? keyInput.value : keyInput.value.trim();
    const values = read(valuesInput.value);
    if (!key && values.length === 0) continue;
    if (!key || values.length === 0) throw new Error(key ? `the key ${key} needs a value` : 'each row of values needs a key');
    tags.set(key, [...tags.get(key) ?? [], ...values]);
  }
  return Object.fromEntries(tags);
}

// editTags starts from the given tags, or else from those that the broker has.
export async function editTags(id, given) {
  const tags = given ?? await get(clientPath(id, '/tags'));
  const rows = h('div', { class: 'tag-rows' });
  const add = button('Add a key', () => addRow().querySelector('input').focus(), { class: 'small' });
  function addRow(key = '', values = []) {
    const added = row(
      field('Key', 'key', { value: key, placeholder: 'region' }),
      field('Values', 'values', { value: write(values), placeholder: 'north, east' }),
      button('Remove', () => { added.remove(); add.focus(); }));
    return rows.appendChild(added);
  }
  for (const [key, values] of Object.entries(tags)) addRow(key, values);
  if (rows.children.length === 0) addRow();
  ask({
    title: ['Tags of ', name(id)],
    content: [rows, h('div', {}, add), note('Put commas between values, and "quotes" around one that holds a comma. A worker’s value may be * or a range, such as 100..199.')],
    verb: 'Save',
    kind: 'primary',
    async act() {
      await call('POST', 'tags', { body: { [id]: tagsOf(rows) } });
      return 'The tags are saved, and route the next message.';
    },
  });
}
