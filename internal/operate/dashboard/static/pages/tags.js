// The tag table, and the publishers that it leaves without a worker.

import { h } from '../lib/dom.js';
import { clock, number } from '../lib/format.js';
import { href } from '../lib/route.js';
import { field, filters, form, row, submit } from '../ui/forms.js';
import { liveList } from '../ui/live.js';
import { editTags } from '../ui/tag-editor.js';
import { button, card, clientLink, command, empty, heading, muted, name, note, state, table, tagList } from '../ui/widgets.js';

const edit = ({ client, tags }) => client && button('Edit', () => editTags(client, tags), { class: 'small', 'aria-label': `Edit the tags of ${client}` });

const gaps = (items) => [
  note('These publishers’ messages reach no worker. Give their values to a worker, or change their tags.'),
  table(items, (gap) => gap.client, [
    ['Publisher', (gap) => (gap.client ? clientLink(gap.client) : muted('no id'))],
    ['Tags', (gap) => tagList(gap.tags)],
    ['Topic', (gap) => name(gap.topic)],
    ['Missed', (gap) => number(gap.messages), 'number'],
    ['Last', (gap) => clock(gap.last), 'number'],
    ['', (gap) => [h('a', { class: 'button small', href: href('explain', { from: gap.client, topic: gap.topic }) }, 'Explain'), edit(gap)], 'number'],
  ]),
];

const rows = (items) => table(items, (each) => each.client, [
  ['Client', (each) => clientLink(each.client)],
  ['Tags', (each) => tagList(each.tags)],
  ['', edit, 'number'],
]);

const firstSteps = () => empty('No client has tags',
  'Give a publisher and a worker the same tag, such as region = north. The worker then gets only the messages of publishers that match it, if it subscribes like this:',
  command("mosquitto_sub -i worker -q 1 -t '$tag/region/sensors/#'"));

export function tags(params, signal) {
  const coverage = liveList(signal, {
    path: () => 'tags/coverage', limit: 10, view: gaps, none: () => h('p', {}, state('No publisher is known to be without a worker.', 'good')),
  });
  const list = liveList(signal, {
    path: () => 'tags',
    query: () => ({ key: params.key, value: params.key && params.value }),
    view: (items) => [params.value && !params.key && note('To look for a value, give its key too.'), rows(items)],
    none: () => (params.key ? empty('No client has that tag', 'The key and the value must be whole.') : firstSteps()),
  });
  const chooser = form(({ client }) => editTags(client.trim()), row(field('Client id, connected or not', 'client', { required: true }), submit('Edit tags')));
  return [
    heading('Tags', 'A worker that opts in gets the messages of publishers whose tags match its own.', chooser),
    card('Coverage', coverage.element),
    card('Tag table',
      filters(params, list.restart, field('With the key', 'key', { value: params.key }), field('And the value', 'value', { value: params.value })),
      list.element),
  ];
}
