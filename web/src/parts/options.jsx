// The fields that training alone and starting rounds share.

import { counted } from "../format.js";
import { useAnswer } from "../hooks.js";
import { Amount, Choice, Field, More } from "./controls.jsx";

export const DatasetChoice = ({ datasets, chosen, onChoose }) => (
  <Choice
    wide
    label="Data set"
    name="dataset"
    value={chosen?.name}
    onChange={(event) => onChoose(event.target.value)}
    options={datasets.map((one) => [
      one.name,
      `${one.name} · ${counted(one.training_rows, "row")}`,
    ])}
  />
);

export function RecipeFields({ dataset, children }) {
  const { value: attributes = [] } = useAnswer("/data/get-dataset-attributes", { dataset });
  const columns = attributes.filter((one) => !one.is_label && one.type !== "vector");
  const scales = {
    "": "Usual",
    standard: "Standard",
    minmax: "0 to 1",
    maxabs: "−1 to 1",
    none: "None",
  };
  const steps = { "": "None", pca: "PCA", bins: "Bins", binarise: "Binarise" };
  return (
    <More title="Preprocessing">
      {columns.length > 0 && (
        <fieldset class="chips wide" key={dataset}>
          <legend>Columns</legend>
          <input type="hidden" name="has_columns" value="yes" />
          {columns.map(({ name, type, comment }) => (
            <label key={name} title={comment || type}>
              <input type="checkbox" name="columns" value={name} defaultChecked />
              {name}
            </label>
          ))}
        </fieldset>
      )}
      <Choice label="Scaling" name="scale" options={Object.entries(scales)} />
      <Amount label="Words of a text" name="vocabulary" initial="1000" max="20000" />
      <Choice label="Further step" name="step" options={Object.entries(steps)} />
      <Amount label="Components or bins" name="parts" initial="2" />
      {children}
    </More>
  );
}

export function recipeIn(form) {
  const [step, parts, columns] = [form.get("step"), +form.get("parts"), form.getAll("columns")];
  if (form.has("has_columns") && !columns.length) throw new Error("Choose at least one column.");
  const spelt = { pca: `pca:n_components=${parts}`, bins: `bins:n_bins=${parts}` }[step] ?? step;
  return {
    columns,
    scale: form.get("scale") || null,
    vocabulary: +form.get("vocabulary"),
    step: step ? [spelt] : [],
  };
}

export const SettingsFields = ({ epochs }) => (
  <>
    <Field label="Hidden layers" name="hidden" initial="32" placeholder="none, or 64, 32" />
    <Choice
      label="Optimiser"
      name="optimiser"
      options={Object.entries({ adam: "Adam", momentum: "Momentum", sgd: "Plain SGD" })}
    />
    <Amount
      label="Learning rate"
      name="learning_rate"
      initial="0.01"
      min="1e-9"
      max="10"
      step="any"
    />
    <Amount label="Epochs" name="epochs" initial={epochs} max="1000" />
    <More title="More settings">
      <Amount
        label="Regularisation (L2)"
        name="alpha"
        initial="0.0001"
        min="0"
        max="10"
        step="any"
      />
      <Amount label="Seed" name="seed" initial="0" min="0" max="4294967295" />
      <Choice
        label="Activation"
        name="activation"
        options={Object.entries({ relu: "ReLU", tanh: "Tanh", logistic: "Logistic" })}
      />
      <Amount label="Batch" name="batch" initial="64" max="1048576" />
    </More>
  </>
);

export function settingsIn(form) {
  const hidden = form
    .get("hidden")
    .split(/[\s,;]+/)
    .filter(Boolean)
    .map(Number);
  if (
    hidden.length > 8 ||
    !hidden.every((size) => Number.isInteger(size) && size > 0 && size <= 1024)
  ) {
    throw new Error("Hidden layers are up to 8 sizes from 1 to 1024, such as 64, 32.");
  }
  const numbers = ["learning_rate", "alpha", "epochs", "batch", "seed"];
  return {
    hidden,
    activation: form.get("activation"),
    optimiser: form.get("optimiser"),
    ...Object.fromEntries(numbers.map((name) => [name, +form.get(name)])),
  };
}
