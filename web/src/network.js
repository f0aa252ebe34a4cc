// A multilayer perceptron, trained in small batches. mapfit/solvers/minibatch.py is its twin.
//
//   minimise  mean_i loss_i + alpha * |W|^2 / 2
//
// The weights are one array: for each layer, (inputs + 1) rows of outputs, with the biases last.

const [MOMENTUM, DECAY, EPSILON] = [0.9, 0.999, 1e-8];

const sigmoid = (z) => 1 / (1 + Math.exp(-z));

// Each function in place, and the product of `slope` with its derivative, from its output.
const ACTIVATIONS = {
  relu: {
    apply(z) {
      for (let j = 0; j < z.length; j++) z[j] = 0.5 * (z[j] + Math.abs(z[j])); // No branch.
    },
    back(a, slope) {
      for (let j = 0; j < a.length; j++) slope[j] *= +(a[j] > 0);
    },
  },
  tanh: {
    apply(z) {
      for (let j = 0; j < z.length; j++) z[j] = 2 * sigmoid(2 * z[j]) - 1;
    },
    back(a, slope) {
      for (let j = 0; j < a.length; j++) slope[j] *= 1 - a[j] * a[j];
    },
  },
  logistic: {
    apply(z) {
      for (let j = 0; j < z.length; j++) z[j] = sigmoid(z[j]);
    },
    back(a, slope) {
      for (let j = 0; j < a.length; j++) slope[j] *= a[j] * (1 - a[j]);
    },
  },
};

// Each returns a row's loss, and writes its derivative by the scores into `slope`.
export const LOSSES = {
  squared(scores, y, slope) {
    slope[0] = scores[0] - y;
    return 0.5 * slope[0] * slope[0];
  },
  logistic(scores, y, slope) {
    const z = scores[0];
    slope[0] = sigmoid(z) - y;
    return Math.max(z, 0) - y * z + Math.log(1 + Math.exp(-Math.abs(z)));
  },
  softmax(scores, y, slope) {
    let [top, sum] = [-Infinity, 0];
    for (let k = 0; k < scores.length; k++) top = Math.max(top, scores[k]);
    for (let k = 0; k < scores.length; k++) {
      slope[k] = Math.exp(scores[k] - top);
      sum += slope[k];
    }
    for (let k = 0; k < scores.length; k++) slope[k] /= sum;
    slope[y] -= 1;
    return Math.log(sum) + top - scores[y];
  },
};

export const lossFor = (classes) =>
  LOSSES[!classes ? "squared" : classes.length === 2 ? "logistic" : "softmax"];

/** Lehmer's generator of numbers between 0 and 1. */
export function seeded(seed) {
  let state = 1 + (((seed + 1) * 1_000_003) % 2_147_483_646);
  return () => {
    state = (state * 48_271) % 2_147_483_647;
    return state / 2_147_483_647;
  };
}

export class Network {
  /** `sizes` are the inputs, each hidden layer, and the outputs. */
  constructor(sizes, activation) {
    this.activation = ACTIVATIONS[activation];
    this.values = sizes.map((size) => new Float64Array(size));
    this.slopes = sizes.map((size) => new Float64Array(size));
    this.size = 0;
    this.layers = sizes.slice(1).map((outputs, place) => {
      const [start, inputs] = [this.size, sizes[place]];
      this.size += (inputs + 1) * outputs;
      return { start, biases: start + inputs * outputs, end: this.size, inputs, outputs };
    });
    this.weights = new Float64Array(this.size);
  }

  /** Glorot and Bengio's uniform weights. */
  initialise(random) {
    for (const { start, end, inputs, outputs } of this.layers) {
      const bound = Math.sqrt(6 / (inputs + outputs));
      for (let at = start; at < end; at++) this.weights[at] = bound * (2 * random() - 1);
    }
  }

  /** One row's scores, in an array that the next call overwrites. */
  forward(X, row) {
    const { weights, values, layers } = this;
    const first = values[0];
    for (let i = 0; i < first.length; i++) first[i] = X[row * first.length + i];
    for (let place = 0; place < layers.length; place++) {
      const { start, biases, inputs, outputs } = layers[place];
      const given = values[place];
      const z = values[place + 1];
      for (let j = 0; j < outputs; j++) z[j] = weights[biases + j];
      for (let i = 0, at = start; i < inputs; i++, at += outputs) {
        const x = given[i];
        if (place === 0 && x === 0) continue; // Words and categories are mostly zeros.
        for (let j = 0; j < outputs; j++) z[j] += x * weights[at + j];
      }
      if (place + 1 < layers.length) this.activation.apply(z);
    }
    return values[layers.length];
  }

  /** Add one row's gradient to `gradient`, and return its loss. */
  backward(X, y, row, loss, gradient) {
    const { weights, values, slopes, layers } = this;
    const value = loss(this.forward(X, row), y[row], slopes[layers.length]);
    for (let place = layers.length - 1; place >= 0; place--) {
      const { start, biases, inputs, outputs } = layers[place];
      const given = values[place];
      const slope = slopes[place + 1];
      for (let j = 0; j < outputs; j++) gradient[biases + j] += slope[j];
      for (let i = 0, at = start; i < inputs; i++, at += outputs) {
        const x = given[i];
        if (place > 0) {
          let sum = 0;
          for (let j = 0; j < outputs; j++) sum += slope[j] * weights[at + j];
          slopes[place][i] = sum;
        } else if (x === 0) continue;
        for (let j = 0; j < outputs; j++) gradient[at + j] += x * slope[j];
      }
      if (place > 0) this.activation.back(given, slopes[place]);
    }
    return value;
  }
}

class Optimiser {
  constructor(network, settings) {
    Object.assign(this, { network, settings, steps: 0 });
    this.gradient = new Float64Array(network.size);
    this.mean = new Float64Array(network.size);
    this.square = new Float64Array(network.size);
  }

  /** Move against the gradient that `rows` rows have summed, and clear it. */
  step(rows) {
    const { gradient, mean, square, network } = this;
    const { optimiser, learning_rate, alpha } = this.settings;
    const [isAdam, isMomentum] = [optimiser === "adam", optimiser === "momentum"];
    this.steps++;
    const correction = Math.sqrt(1 - DECAY ** this.steps) / (1 - MOMENTUM ** this.steps);
    for (const { start, biases, end } of network.layers) {
      for (let at = start; at < end; at++) {
        let move = gradient[at] / rows + (at < biases ? alpha * network.weights[at] : 0);
        if (isMomentum) {
          move = mean[at] = MOMENTUM * mean[at] + move;
        } else if (isAdam) {
          mean[at] += (1 - MOMENTUM) * (move - mean[at]);
          square[at] += (1 - DECAY) * (move * move - square[at]);
          move = (correction * mean[at]) / (Math.sqrt(square[at]) + EPSILON);
        }
        // A dead unit's weights decay into subnormal numbers, with which arithmetic crawls.
        const weight = network.weights[at] - learning_rate * move;
        network.weights[at] = Math.abs(weight) < 1e-30 ? 0 : weight;
        if (Math.abs(mean[at]) < 1e-60) mean[at] = 0;
      }
    }
    gradient.fill(0);
  }
}

function shuffle(order, random) {
  for (let last = order.length - 1; last > 0; last--) {
    const other = Math.floor(random() * (last + 1));
    const moved = order[other];
    order[other] = order[last];
    order[last] = moved;
  }
}

/** Train on the rows that `y` has. After each batch, yields the rows seen and each epoch's loss. */
export function* batches(network, X, y, loss, settings, random) {
  const optimiser = new Optimiser(network, settings);
  const order = Uint32Array.from(y, (_, row) => row);
  const progress = { seen: 0, losses: [] };
  while (progress.losses.length < settings.epochs) {
    shuffle(order, random);
    let total = 0;
    for (let start = 0; start < y.length; start += settings.batch) {
      const end = Math.min(start + settings.batch, y.length);
      for (let at = start; at < end; at++) {
        total += network.backward(X, y, order[at], loss, optimiser.gradient);
      }
      optimiser.step(end - start);
      progress.seen += end - start;
      if (end === y.length) progress.losses.push(total / y.length);
      if (!Number.isFinite(total))
        throw new Error("The training diverged: lower the learning rate.");
      yield progress;
    }
  }
}
