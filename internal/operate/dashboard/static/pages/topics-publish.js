// The box that publishes a message.

import { call } from '../lib/api.js';
import { ask, done } from '../ui/dialog.js';
import { checkbox, field, form, qosChoice, row, submit, textArea } from '../ui/forms.js';
import { name } from '../ui/widgets.js';

async function publish({ topic, payload, from, qos, retain }) {
  const act = () => call('POST', 'publish', { body: { topic, payload, from, qos: Number(qos), retain: Boolean(retain) } }).then(() => 'Published.');
  if (!retain || payload) return done(await act());
  return ask({
    title: ['Clear the retained message of ', name(topic), '?'],
    content: 'An empty message that is retained removes the one that the topic has.',
    verb: 'Publish',
    act,
  });
}

export const publishBox = () => form(publish,
  field('Topic', 'topic', { required: true, placeholder: 'hello/world' }),
  textArea('Payload', 'payload'),
  row(field('With the tags of (optional)', 'from', { placeholder: 'a client id' }), qosChoice()),
  row(checkbox('Retain', 'retain'), submit('Publish')));
