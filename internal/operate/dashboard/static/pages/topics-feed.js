// Gathers the retained and the live messages of one filter.

import { follow, get } from '../lib/api.js';
import { poll } from '../lib/poll.js';

export const maxRetained = 1000;
export const maxLive = 2000;

export class Feed {
  retained = new Map();
  live = new Map();
  loaded = false;
  watching = false;
  // These are set when topics have been left out.
  moreRetained = false;
  moreLive = false;
  errors = {};

  #filter;
  #signal;
  #changed;
  #watch;

  constructor(filter, signal, changed) {
    this.#filter = filter;
    this.#signal = signal;
    this.#changed = changed;
    poll(signal, (asking) => get('retained', { filter, limit: maxRetained }, asking), ({ value, error }) => {
      this.errors.retained = error;
      if (value) {
        this.retained = new Map(value.items.map((message) => [message.topic, message]));
        this.moreRetained = Boolean(value.next);
        this.loaded = true;
      }
      changed();
    }, 3000);
  }

  // watch starts or stops the live messages. A watch that fails is started again.
  async watch(on) {
    this.#watch?.abort();
    this.#watch = new AbortController();
    this.watching = false;
    this.errors.live = undefined;
    const signal = AbortSignal.any([this.#signal, this.#watch.signal]);
    while (on && !signal.aborted) {
      const error = await follow('watch', { filter: this.#filter }, signal, (sample) => this.#add(sample)).catch((cause) => cause);
      if (signal.aborted) return;
      this.watching = false;
      this.errors.live = error;
      this.#changed();
      if (error.status === 400) return;
      await new Promise((resolve) => { setTimeout(resolve, 2000); });
    }
  }

  #add({ items, omitted }) {
    this.watching = true;
    this.errors.live = undefined;
    this.moreLive ||= omitted > 0;
    for (const latest of items) {
      const before = this.live.get(latest.topic);
      if (!before && this.live.size >= maxLive) this.moreLive = true;
      else this.live.set(latest.topic, { ...latest, count: latest.count + (before?.count ?? 0), time: Date.now() });
    }
    this.#changed();
  }
}
