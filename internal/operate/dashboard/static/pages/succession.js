// Who covers whom.

import { h } from '../lib/dom.js';
import { choice, field, filters } from '../ui/forms.js';
import { liveList } from '../ui/live.js';
import { card, command, empty, heading } from '../ui/widgets.js';
import { graph } from './succession-graph.js';

const selections = new Map([['covered', { state: 'covered' }], ['uncovered', { uncovered: true }]]);

const legend = () => h('p', { class: 'legend' },
  h('span', { class: 'ready' }, 'Would inherit'), h('span', { class: 'covered' }, 'Inherits now'), h('span', { class: 'uncovered' }, 'Nobody can inherit'));

const firstSteps = () => empty('No client has named a successor',
  'Start a spare and a worker, each in a terminal. Then kill the worker, and watch this page.',
  command("mosquitto_sub -i spare  -q 1 -t '$heir/standby'         -t 'jobs/#'", "mosquitto_sub -i worker -q 1 -t '$heir/successor/spare' -t 'jobs/#'"));

export function succession(params, signal) {
  const list = liveList(signal, {
    path: () => 'successions',
    query: () => ({ search: params.search, ...selections.get(params.show) }),
    view: (items) => [graph(items), legend()],
    none: () => (params.search || params.show ? empty('No client matches', 'Only clients that name a successor, or offer to be one, are shown here.') : firstSteps()),
  });
  return [
    heading('Succession', 'Each arrow leads from a client to the one that gets its messages when it fails.'),
    card('', filters(params, list.restart,
      field('Search by id', 'search', { type: 'search', value: params.search }),
      choice('Show', 'show', [['', 'All'], ['covered', 'Handed over'], ['uncovered', 'Uncovered']], params.show)),
    list.element),
  ];
}
