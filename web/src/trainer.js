// The worker that trains, so that the page stays responsive.

import { expose } from "comlink";
import { ofClasses, ofNumbers } from "./metrics.js";
import { batches, lossFor, Network, seeded } from "./network.js";
import { opened, sealed } from "./tensors.js";

const TEST_SHARE = 0.1;
const MAX_WEIGHTS = 1 << 20;
const REPORT_MILLISECONDS = 80;

/** Train on the first `rows`. `report` gets the progress; if it answers false, the result is null. */
async function fit({ X, y, weights, about }, rows, settings, report) {
  const sizes = [about.features.length, ...settings.hidden, about.outputs];
  const [network, random] = [new Network(sizes, settings.activation), seeded(settings.seed)];
  if (network.size > MAX_WEIGHTS) {
    const [size, most] = [network.size, MAX_WEIGHTS].map((count) => count.toLocaleString());
    throw new Error(`These layers have ${size} weights. The limit is ${most}.`);
  }
  if (weights) network.weights.set(weights);
  else network.initialise(random);
  const began = performance.now();
  let [due, last] = [began, null];
  for (last of batches(network, X, y.subarray(0, rows), lossFor(about.classes), settings, random)) {
    if (performance.now() < due) continue;
    if (!(await report({ losses: last.losses, done: last.seen / rows / settings.epochs })))
      return null;
    due = performance.now() + REPORT_MILLISECONDS;
  }
  const speed = last.seen / (Math.max(performance.now() - began, 1) / 1000);
  return { network, losses: last.losses, speed };
}

function score(network, { X, y, about }, from) {
  const actual = Array.from(y.subarray(from));
  const each = (decide) => actual.map((_, row) => decide(network.forward(X, from + row)));
  if (!about.classes) {
    const inUnits = (value) => value * about.label_spread;
    return ofNumbers(
      actual.map(inUnits),
      each((scores) => inUnits(scores[0])),
    );
  }
  const best = (scores) =>
    scores.length > 1 ? scores.indexOf(Math.max(...scores)) : +(scores[0] > 0);
  return ofClasses(actual, each(best), about.classes);
}

expose({
  /** A model of this device's own, scored on the slice's last rows. */
  async train(buffer, settings, report) {
    const slice = opened(buffer);
    const { dataset, transform, rows } = slice.about;
    const cut = rows - Math.max(1, Math.floor(TEST_SHARE * rows));
    if (!cut) throw new Error("One row is too few to train on and to score.");
    const fitted = await fit(slice, cut, settings, report);
    if (!fitted) return null;
    const { network, losses, speed } = fitted;
    const upload = { dataset, transform, settings, ...sealed(network.weights, cut) };
    return { upload, losses, speed, metrics: score(network, slice, cut) };
  },

  /** A lease's result. */
  async work(buffer, report) {
    const slice = opened(buffer);
    const fitted = await fit(slice, slice.about.rows, slice.about.settings, report);
    return fitted && sealed(fitted.network.weights, slice.about.rows);
  },
});
