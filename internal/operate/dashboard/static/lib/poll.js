// Repeats requests and drawing while their page is in view.

// A request that is slow twice running is repeated less often, so that an open tab is never much of a broker's load.
const restPerWork = 10;
const longestRest = 30_000;

const changes = new EventTarget();

// refreshAll has every poll ask again now.
export const refreshAll = () => changes.dispatchEvent(new Event('change'));

document.addEventListener('visibilitychange', () => document.hidden || refreshAll());

// poll gives show each { value } or { error } of load, until the signal fires. It returns
// a function that asks again at once, and discards any answer that is still to come.
export function poll(signal, load, show, rest = 1000) {
  let timer;
  let turn;
  let lastWork = 0;
  const stop = () => {
    clearTimeout(timer);
    turn?.abort();
  };
  async function ask() {
    stop();
    if (signal.aborted) return;
    const own = turn = new AbortController();
    const start = performance.now();
    const result = await Promise.resolve(own.signal).then(load).then((value) => ({ value }), (error) => ({ error }));
    if (own.signal.aborted) return;
    const work = result.error ? 0 : performance.now() - start;
    const earned = Math.min(work * restPerWork, lastWork * restPerWork, longestRest);
    lastWork = work;
    timer = setTimeout(() => document.hidden || ask(), Math.max(rest, earned));
    show(result);
  }
  signal.addEventListener('abort', stop);
  changes.addEventListener('change', ask, { signal });
  ask();
  return ask;
}

// paced returns a function that has work done soon, and the less often the longer it takes.
export function paced(work) {
  let timer;
  let rested = 0;
  return () => {
    timer ??= setTimeout(() => {
      const start = performance.now();
      timer = undefined;
      work();
      rested = performance.now() + (performance.now() - start) * restPerWork;
    }, rested - performance.now());
  };
}
