// From a row as typed to a graph's inputs, as docs/models.md lays them out.

const tidy = (text) => text.trim().normalize("NFC");

/** `cells` maps each column to its text. A model of unnamed features takes one line instead. */
export function inputsFor(onnx, cells) {
  const inputs = {};
  const numbers = Array.isArray(onnx.numbers)
    ? onnx.numbers.map((name) => numberIn(cells.get(name), onnx.dates.includes(name)))
    : vectorIn(cells, onnx.numbers, onnx.index_base ?? 0);
  for (const [place, offset] of onnx.subtract) numbers[place] -= offset;
  if (numbers.length) inputs.numbers = ["float32", Float32Array.from(numbers), [1, numbers.length]];
  if (onnx.remainders) {
    const lost = numbers.map((number) => number - Math.fround(number));
    inputs.remainders = ["float32", Float32Array.from(lost), [1, lost.length]];
  }
  const strings = (values) => ["string", values, [1, values.length]];
  if (onnx.categories.length) {
    inputs.categories = strings(onnx.categories.map((name) => tidy(cells.get(name))));
  }
  for (const [place, name] of onnx.texts.entries()) {
    const words = tidy(cells.get(name)).toLowerCase().match(new RegExp(onnx.word, "gu"));
    inputs[`words_${place}`] = strings(words ?? [""]);
  }
  return inputs;
}

/** A time without a zone counts as UTC, as it does in training. */
function numberIn(text, isDate) {
  if (text === "") return Number.NaN;
  return isDate ? Date.parse(`${text}Z`) / 1000 : Number(text);
}

/** A line of LIBSVM text, whose label is ignored, or all the features in order. */
function vectorIn(line, width, base) {
  // A comma separates only where no space does, so that a decimal comma is never taken for one.
  const text = line.split("#")[0].trim();
  const words = text.split(/\s/.test(text) || text.includes(":") ? /[,;]?\s+/ : /[,;]/);
  const finite = (word) => {
    if (word && Number.isFinite(Number(word))) return Number(word);
    throw new Error(`"${word.slice(0, 30)}" is not a number.`);
  };
  if (!text.includes(":")) {
    if (words.length === width) return words.map(finite);
    throw new Error(
      `The model takes ${width} numbers, not ${words.length}. Or give INDEX:VALUE pairs.`,
    );
  }
  const [numbers, seen] = [new Array(width).fill(0), new Set()];
  for (const word of words.slice(words[0].includes(":") ? 0 : 1)) {
    const [index, value = "", ...more] = word.split(":");
    if (index === "qid") continue;
    const place = finite(index) - base;
    if (more.length || !Number.isInteger(place) || place < 0 || place >= width) {
      throw new Error(
        `"${word.slice(0, 30)}": the indices run from ${base} to ${base + width - 1}.`,
      );
    }
    if (seen.has(place)) throw new Error(`The index ${index} is given twice.`);
    seen.add(place);
    numbers[place] = finite(value);
  }
  return numbers;
}
