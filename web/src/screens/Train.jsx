import { proxy } from "comlink";
import { useEffect, useRef, useState } from "preact/hooks";
import { count, counted, headline, pinned } from "../format.js";
import { useKept } from "../hooks.js";
import { Curve } from "../parts/Curve.jsx";
import { Amount, Button, Card, Choice, Form, Lines, Remove } from "../parts/controls.jsx";
import {
  DatasetChoice,
  RecipeFields,
  recipeIn,
  SettingsFields,
  settingsIn,
} from "../parts/options.jsx";
import { Scores } from "../parts/Scores.jsx";
import { post, request } from "../service.js";
import { bytesOf } from "../storage.js";
import { opened } from "../tensors.js";
import { trainer } from "../workers.js";

export function Train({ grant, data }) {
  const [slices, trained] = [useKept("slices"), useKept("trained")];
  const [wanted, setWanted] = useState();
  const [progress, setProgress] = useState();
  const isStopped = useRef(false);
  const slice = slices.records.find(({ id }) => id === wanted) ?? slices.records[0];

  async function fetchSlice(form) {
    const asked = ["dataset", "n", "seed", "sampling"].map((name) => [name, form.get(name)]);
    const query = { ...Object.fromEntries(asked), ...recipeIn(form), format: "safetensors" };
    const bytes = await request("GET", "/data/slice", { query });
    const { dataset, rows, seed, transform, features, warnings } = opened(bytes).about;
    const id = [transform, rows, seed, query.sampling].join();
    await slices.keep({ id, dataset, rows, seed, warnings, width: features.length }, bytes);
    setWanted(id);
  }

  async function train(form) {
    const settings = settingsIn(form);
    isStopped.current = false;
    const report = proxy((now) => {
      setProgress({ ...now, length: settings.epochs });
      return !isStopped.current;
    });
    try {
      const result = await trainer.train(await bytesOf("slices", slice.id), settings, report);
      if (result) await trained.keep({ ...result, id: result.upload.sha256 });
    } finally {
      setProgress(undefined);
    }
  }

  return (
    <>
      <Card title="Slice" aside="rows to train on">
        {data.chosen ? (
          <Form action="Fetch slice" onSubmit={fetchSlice}>
            <DatasetChoice {...data} />
            {data.chosen.description && <p class="muted wide">{data.chosen.description}</p>}
            <Amount label="Rows" name="n" initial="10000" />
            <Choice
              label="Sampling"
              name="sampling"
              options={[
                ["uniform", "Uniform"],
                ...(data.chosen.task === "classify" ? [["balanced", "Balanced"]] : []),
              ]}
            />
            <RecipeFields dataset={data.chosen.name}>
              <Amount
                label="Slice seed"
                name="seed"
                min="0"
                placeholder="random"
                required={false}
              />
            </RecipeFields>
          </Form>
        ) : (
          <p class="muted">The service has no data set yet. An admin can add one under Device.</p>
        )}
        <ul class="list">
          {slices.records.map((one) => (
            <li key={one.id}>
              <label>
                <input
                  type="radio"
                  name="slice"
                  checked={one === slice}
                  onChange={() => setWanted(one.id)}
                />
                <Lines
                  title={one.dataset}
                  detail={`${counted(one.rows, "row")} × ${counted(one.width, "feature")}`}
                />
              </label>
              <Remove what="slice" onClick={() => slices.drop(one.id)} />
            </li>
          ))}
        </ul>
        {slice?.warnings.map((text) => (
          <p class="notice" key={text}>
            {text}
          </p>
        ))}
      </Card>
      <Card title="Network">
        <Form action="Train" disabled={!slice} onSubmit={train}>
          <SettingsFields epochs="10" />
        </Form>
      </Card>
      {progress && (
        <Live
          {...progress}
          onStop={() => {
            isStopped.current = true;
          }}
        />
      )}
      {trained.records.map((one, place) => (
        <Result
          key={one.id}
          result={one}
          isOpen={!place && !progress}
          grant={grant}
          trained={trained}
        />
      ))}
    </>
  );
}

function Live({ losses, length, done, onStop }) {
  const place = useRef();
  useEffect(() => {
    place.current.scrollIntoView({ block: "center" });
  }, []);
  return (
    <Card title="Training">
      <Curve losses={losses} length={length} unit="epoch" />
      <progress ref={place} value={done} />
      <Button onClick={onStop}>Stop</Button>
    </Card>
  );
}

function Result({ result, isOpen, grant, trained }) {
  const { upload, losses, speed, metrics, stored } = result;
  const place = useRef();
  useEffect(() => {
    if (Date.now() - result.kept < 1000) place.current.scrollIntoView();
  }, [result.kept]);

  async function send() {
    const answer = await post("/model/save-model", { ...upload, device: grant.device });
    await trained.keep({ ...result, stored: answer });
  }

  const layers = upload.settings.hidden.join(", ") || "none";
  return (
    <details class="card" open={isOpen} ref={place} aria-label="Result">
      <summary>
        <Lines
          title={upload.dataset}
          detail={`${counted(upload.rows, "row")} · hidden ${layers} · ${count(speed)} rows/s`}
        />
        <b class="score">{headline(metrics)}</b>
      </summary>
      <Curve losses={losses} length={losses.length} unit="epoch" />
      <Scores metrics={metrics} where="kept back from the slice" />
      {stored && (
        <p class="notice good">
          Uploaded as {pinned(stored)}. It scores {headline(stored.metrics)} on the service's
          held-out rows.
        </p>
      )}
      <div class="buttons">
        {!stored && grant.role !== "reader" && (
          <Button class="main" onClick={send}>
            Upload
          </Button>
        )}
        <Button onClick={() => trained.drop(result.id)}>{stored ? "Clear" : "Discard"}</Button>
      </div>
    </details>
  );
}
