// Draws the nodes in one line, group by group: a row if that fits, and otherwise a column.
// Arrows that lead forwards arch on one side and the rest on the other, so none crosses a node.

import { h, svg } from '../lib/dom.js';
import { clip, number } from '../lib/format.js';
import { badge, name, state } from '../ui/widgets.js';

const box = { width: 212, height: 136 };
const gap = 24;
const padding = 16; // within a group
const titleHeight = 20;

const states = { up: ['Up', 'good'], joining: ['Joining', 'warn'], draining: ['Draining', 'warn'], down: ['Down', 'bad'] };

export const nodeState = (node) => (node.retired && !node.heir ? state('Retired') : state(...states[node.state]));

function nodeBox(node, cluster) {
  const short = node.state !== 'down' && node.backups.length < node.backups_wanted;
  const line = (term, value, kind) => h('p', { class: kind }, h('span', {}, term), h('b', {}, value));
  return h('div', { class: `node ${node.state}` },
    h('p', { title: node.name }, name(node.name), nodeState(node)),
    node.vote_only ? h('p', {}, h('span', {}, 'Only votes')) : [
      line('Clients online', number(node.connections)),
      line('Backups', node.backups_wanted ? `${node.backups.length} of ${node.backups_wanted}` : 'none', short && 'warn'),
      line('Lag', number(node.backlog), node.backlog > 0 && node.state === 'down' && 'warn'),
    ],
    h('div', { class: 'roles' },
      cluster.name && cluster.groups.some((group) => group.representative === node.name) && badge('representative', 'accent'),
      cluster.name && cluster.coordinator === node.name && badge('coordinator'),
      node.heir && badge(`heir: ${node.heir}`, 'warn')));
}

// arrange gives each group's frame and each node's corner, with the line starting at 0, 0.
function arrange(nodes, inRow) {
  const frames = [];
  const places = new Map();
  let along = 0;
  for (const [group, members] of Map.groupBy(nodes, (node) => node.group)) {
    const frame = inRow ? { x: along, y: 0 } : { x: 0, y: along };
    let corner;
    members.forEach((node, i) => {
      corner = {
        x: frame.x + padding + (inRow ? i * (box.width + gap) : 0),
        y: frame.y + padding + titleHeight + (inRow ? 0 : i * (box.height + gap)),
      };
      places.set(node.name, { ...corner, index: places.size });
    });
    const size = { width: corner.x + box.width + padding - frame.x, height: corner.y + box.height + padding - frame.y };
    frames.push({ group, ...frame, ...size });
    along += (inRow ? size.width : size.height) + gap;
  }
  const last = frames.at(-1);
  return { frames, places, width: last.x + last.width, height: last.y + last.height };
}

// A longer arrow arches higher, and starts nearer the middle of its box, so arrows nest.
// In a row they keep to the right, clear of the groups' names.
function arch(from, to, inRow, reach) {
  const steps = to.index - from.index;
  const side = Math.sign(steps);
  const shift = side * 44 / Math.abs(steps);
  const rise = side * reach * (1.25 - 0.6 / Math.abs(steps));
  const point = (place, offset, out) => (inRow
    ? `${place.x + box.width * 0.68 + offset} ${place.y + (side > 0 ? 0 : box.height) - out}`
    : `${place.x + (side > 0 ? box.width : 0) + out} ${place.y + box.height / 2 + offset}`);
  return `M${point(from, shift, 0)}C${point(from, shift, rise)} ${point(to, -shift, rise)} ${point(to, -shift, side * 8)}`;
}

const arrowhead = (kind) => svg('marker', { id: `head-${kind}`, class: kind, markerUnits: 'userSpaceOnUse', markerWidth: 10, markerHeight: 10, refX: 2, refY: 5, orient: 'auto' },
  svg('polygon', { points: '0,0 10,5 0,10' }));

export function picture(cluster, room) {
  const nodes = cluster.nodes.toSorted((a, b) => a.group.localeCompare(b.group));
  if (nodes.length === 0) return false;
  const inRow = arrange(nodes, true).width * 0.75 <= room;
  const { frames, places, width, height } = arrange(nodes, inRow);
  const reach = inRow ? 110 : 60;
  const arrows = nodes.flatMap((node) => node.backups.filter((backup) => places.has(backup) && backup !== node.name).map((backup, rank) => {
    const kind = rank === 0 ? 'covered' : 'ready';
    return svg('path', { class: kind, d: arch(places.get(node.name), places.get(backup), inRow, reach), 'marker-end': `url(#head-${kind})` },
      svg('title', {}, `${backup} holds a copy of ${node.name}`));
  }));
  const margin = arrows.length > 0 ? reach * 0.94 - padding : 1;
  const [left, top] = inRow ? [1, margin] : [margin, 1];
  return svg('svg', { class: 'cluster', width: width + 2 * left, viewBox: `${-left} ${-top} ${width + 2 * left} ${height + 2 * top}` },
    svg('defs', {}, ['covered', 'ready'].map(arrowhead)),
    svg('g', {}, frames.map(({ group, ...frame }) => svg('rect', { ...frame, rx: 14 }))),
    svg('g', { class: 'arrows' }, arrows),
    svg('g', {}, frames.map(({ group, x, y }) => svg('text', { x: x + padding, y: y + padding + 8 }, clip(group, 24)))),
    nodes.map((node) => {
      const { x, y } = places.get(node.name);
      return svg('foreignObject', { x, y, ...box, 'data-key': node.name }, nodeBox(node, cluster));
    }));
}
