// Scores on the device, under the names and definitions of mapfit/metrics.

const sum = (values) => values.reduce((total, value) => total + value, 0);
const dot = (a, b) => sum(a.map((value, place) => value * b[place]));
const ratio = (part, whole) => (whole > 0 ? part / whole : 0);

export const RATES = {
  precision: "Precision",
  recall: "Recall",
  f1: "F1",
  fbeta: "F-beta",
  g_measure: "G-measure",
  false_positive_rate: "False positive rate",
  false_negative_rate: "False negative rate",
};

/** From counts by true and predicted class. Of two classes, a rate is the second's. */
export function ofConfusion(confusion, classes, beta = 1) {
  const actual = confusion.map(sum);
  const predicted = classes.map((_, place) => sum(confusion.map((row) => row[place])));
  const [total, right] = [sum(actual), sum(confusion.map((row, place) => row[place]))];
  const per_class = classes.map((name, place) => {
    const [hit, known, said] = [confusion[place][place], actual[place], predicted[place]];
    return {
      class: name,
      true_positives: hit,
      false_positives: said - hit,
      false_negatives: known - hit,
      true_negatives: total - known - said + hit,
      precision: ratio(hit, said),
      recall: ratio(hit, known),
      f1: ratio(2 * hit, known + said),
      fbeta: ratio((1 + beta ** 2) * hit, beta ** 2 * known + said),
      g_measure: ratio(hit, Math.sqrt(known * said)),
      false_positive_rate: ratio(said - hit, total - known),
      false_negative_rate: ratio(known - hit, known),
    };
  });
  const counted = per_class.filter((_, place) =>
    classes.length === 2 ? place === 1 : actual[place] + predicted[place] > 0,
  );
  const mean = (rate) => sum(counted.map((one) => one[rate])) / counted.length;
  const spread = (total ** 2 - dot(predicted, predicted)) * (total ** 2 - dot(actual, actual));
  return {
    rows: total,
    accuracy: right / total,
    ...Object.fromEntries(Object.keys(RATES).map((rate) => [rate, mean(rate)])),
    mcc: ratio(right * total - dot(actual, predicted), Math.sqrt(spread)),
    confusion,
    per_class,
  };
}

export function ofClasses(y, predicted, classes) {
  const confusion = classes.map(() => classes.map(() => 0));
  for (const [row, label] of y.entries()) confusion[label][predicted[row]]++;
  return ofConfusion(confusion, classes);
}

export function ofNumbers(y, predicted) {
  const errors = y.map((value, row) => predicted[row] - value);
  const mean = sum(y) / y.length;
  const [squares, spread] = [dot(errors, errors), sum(y.map((value) => (value - mean) ** 2))];
  return {
    rows: y.length,
    rmse: Math.sqrt(squares / y.length),
    mae: sum(errors.map(Math.abs)) / y.length,
    r2: spread > 0 ? 1 - squares / spread : null,
  };
}
