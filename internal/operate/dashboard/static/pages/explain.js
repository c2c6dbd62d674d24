// Asks who would get a message, and why the others would not.

import { call } from '../lib/api.js';
import { h, patch } from '../lib/dom.js';
import { count, number, some } from '../lib/format.js';
import { remember } from '../lib/route.js';
import { field, form, qosChoice, row, submit } from '../ui/forms.js';
import { badge, card, clientLink, empty, failure, heading, name, note, table } from '../ui/widgets.js';

const shownDecisions = 200;

// The Topics page links here, and its watch may outlast it for a moment.
const isWatch = (each) => each.client.startsWith('heirmq-watch-');

function view({ refused, subscribers: all, omitted = 0 }) {
  const subscribers = all.filter((each) => !isWatch(each));
  const watches = subscribers.length < all.length && note('Not counted, as they only watch: ', name(some(all.filter(isWatch).map((each) => each.client))));
  const refusal = refused && failure({ message: `the broker would refuse this message: ${refused}` });
  if (subscribers.length === 0) return [refusal, empty('No subscription matches this topic'), watches];
  const delivered = subscribers.filter((each) => each.delivered).length;
  const total = subscribers.length + omitted;
  // Those that get it come first, and must not crowd out the others.
  const shown = [true, false].flatMap((gets) => subscribers.filter((each) => each.delivered === gets).slice(0, shownDecisions / 2));
  return [
    refusal,
    h('h2', { role: 'status' }, `${omitted > 0 && delivered === subscribers.length ? 'At least ' : ''}${number(delivered)} of ${count(total, 'matching subscription')} would get it`),
    table(shown, (each) => `${each.client} ${each.filter}`, [
      ['Client', (each) => clientLink(each.client)],
      ['Filter', (each) => name(each.filter)],
      ['Gets it', (each) => (each.delivered ? badge('Yes', 'good') : badge('No'))],
      ['Why', (each) => each.reason, 'prose'],
    ]),
    total > shown.length && note(`And ${number(total - shown.length)} more.`),
    watches,
  ];
}

export function explain(params, signal) {
  const answer = card('', empty('Name a topic to see where it leads', 'With a publisher, its tags and its rights count too.'));
  const question = form(async (values) => {
    remember(values);
    const body = { topic: values.topic, from: values.from, qos: Number(values.qos), user: values.user || undefined };
    answer.classList.add('outdated');
    patch(answer, view(await call('POST', 'explain', { body, signal })));
    answer.classList.remove('outdated');
  }, row(
    field('Topic', 'topic', { value: params.topic, required: true, placeholder: 'sensors/north/temperature' }),
    field('From client (optional)', 'from', { value: params.from }),
    field('As user (optional)', 'user', { value: params.user }),
    qosChoice(params.qos),
    submit('Explain')));
  if (params.topic) queueMicrotask(() => question.requestSubmit());
  return [heading('Explain', 'Who would get a message, and why the others would not. Nothing is published.'), card('', question), answer];
}
