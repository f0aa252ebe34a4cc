import { useEffect, useState } from "preact/hooks";
import { inputsFor } from "../feed.js";
import { figure, share } from "../format.js";
import { Button, Card, Choice, Field, Form } from "../parts/controls.jsx";
import { bytesOf } from "../storage.js";
import { runner } from "../workers.js";

const MOST_BARS = 8;
const MOST_SUGGESTIONS = 2000;

/** `models` are those on the device. */
export function Predict({ models, wanted, onChoose }) {
  const model = models.records.find(({ id }) => id === wanted) ?? models.records[0];
  if (!model) {
    return (
      <Card title="No model on this device">
        <p class="muted">Choose Use under Models. The model then stays here, and works offline.</p>
      </Card>
    );
  }
  return (
    <>
      <Card title="On this device" aside="works offline">
        <Choice
          label="Model"
          value={model.id}
          options={models.records.map(({ id, title }) => [id, title])}
          onChange={(event) => onChoose(event.target.value)}
        />
      </Card>
      <Row key={model.id} {...model} />
      <Button onClick={() => models.drop(model.id)}>Remove from this device</Button>
    </>
  );
}

function Row({ id, manifest }) {
  const { onnx, encoding } = manifest;
  const [result, setResult] = useState();
  const isNamed = Array.isArray(onnx.numbers);
  const columns = isNamed ? [...onnx.numbers, ...onnx.categories, ...onnx.texts] : [];
  const known = (name) => encoding.categories[onnx.categories.indexOf(name)];
  useEffect(() => {
    // Fetch the runtime while there is a network. If this fails, predicting will say so.
    bytesOf("models", id)
      .then((graph) => runner.load(id, graph))
      .catch(console.warn);
  }, [id]);

  async function predict(form) {
    const cells = new Map(columns.map((name, place) => [name, form.get(`cell${place}`)]));
    const inputs = inputsFor(onnx, isNamed ? cells : form.get("line"));
    const unseen = onnx.categories.filter((name, place) => {
      const value = inputs.categories[1][place];
      return value && !known(name).includes(value) && !onnx.spellings?.[place].includes(value);
    });
    setResult({ ...(await runner.run(id, await bytesOf("models", id), inputs)), unseen });
  }

  function kindOf(name, place) {
    if (onnx.dates.includes(name)) return { type: "datetime-local", step: 1, wide: true };
    if (onnx.texts.includes(name)) return { wide: true };
    return known(name) ? { list: `values${place}` } : { type: "number", step: "any" };
  }

  return (
    <Card title={manifest.label ? `Predict ${manifest.label}` : "Apply"} aside={manifest.learner}>
      <Form action="Predict" onSubmit={predict} onInput={() => setResult(undefined)}>
        {columns.map((name, place) => (
          <Field
            key={name}
            label={name}
            name={`cell${place}`}
            placeholder="unknown"
            {...kindOf(name, place)}
          />
        ))}
        {onnx.categories.map((name) => (
          <datalist key={name} id={`values${columns.indexOf(name)}`}>
            {known(name)
              .slice(0, MOST_SUGGESTIONS)
              .map((value) => (
                <option key={value} value={value} />
              ))}
          </datalist>
        ))}
        {!isNamed && (
          <Field wide required label={`${onnx.numbers} numbers, or a LIBSVM line`} name="line" />
        )}
      </Form>
      {result && <Outcome {...result} manifest={manifest} />}
    </Card>
  );
}

function Outcome({ label, prediction, features, probabilities = [], unseen, manifest }) {
  const isQuestion = manifest.encoding.schema.label?.above != null; // As "delay>15" is.
  const spelt = (name) => (isQuestion ? ["no", "yes"][Number(name)] : String(name));
  const bars = probabilities.map((chance, place) => [spelt(manifest.classes[place]), chance]);
  return (
    <>
      <output>{label ? spelt(label[0]) : (prediction ?? features).map(figure).join("  ")}</output>
      {bars
        .sort((a, b) => b[1] - a[1])
        .slice(0, MOST_BARS)
        .map(([name, chance]) => (
          <label class="bar" key={name}>
            <span>{name}</span>
            <progress value={chance} />
            <b>{share(chance)}</b>
          </label>
        ))}
      {unseen.length > 0 && (
        <p class="notice">The model has never seen this {unseen.join(" or ")}.</p>
      )}
    </>
  );
}
