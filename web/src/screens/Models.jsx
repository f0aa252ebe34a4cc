import { useState } from "preact/hooks";
import { counted, headline, pinned } from "../format.js";
import { useAnswer } from "../hooks.js";
import { Button, Card, Choice, Form, Lines, Problem } from "../parts/controls.jsx";
import { Scores } from "../parts/Scores.jsx";
import { post } from "../service.js";

const PAGE = 30;
const KINDS = { device: "Device", ensemble: "Ensemble", rounds: "Rounds" };

export function Models({ grant, data, isShown, onUse }) {
  const { value, error, reload } = useAnswer("/model/list-model", {}, isShown);
  const [ticked, setTicked] = useState([]);
  const models = (value ?? []).filter((one) => one.live || one.kind !== "rounds");
  const members = models.filter((one) => ticked.includes(pinned(one)));
  const owners = [...new Set(models.map((one) => one.dataset))];
  const toggle = (id) =>
    setTicked(ticked.includes(id) ? ticked.filter((one) => one !== id) : [...ticked, id]);
  const mayCombine = grant.role !== "reader" && data.chosen;
  return (
    <>
      <Problem text={error} />
      {value?.length === 0 && (
        <Card title="No models yet">
          <p class="muted">Train one here and upload it, or publish one to the store from a job.</p>
        </Card>
      )}
      {owners.map((owner) => (
        <Group
          key={owner}
          title={owner ?? "Published by jobs"}
          models={models.filter((one) => one.dataset === owner)}
          {...{ ticked, onUse, toggle: mayCombine && toggle }}
        />
      ))}
      {mayCombine && models.length > 1 && (
        <Ensemble key={ticked.join()} members={members} datasets={data.datasets} onSaved={reload} />
      )}
    </>
  );
}

function Group({ title, models, ticked, toggle, onUse }) {
  const [shown, setShown] = useState(PAGE);
  return (
    <Card title={title} aside={counted(models.length, "model")}>
      <ul class="list">
        {models.slice(0, shown).map((model) => {
          const [id, kind] = [pinned(model), KINDS[model.kind]];
          const detail = `${model.by ?? model.learner} · ${counted(model.rows, "row")}`;
          return (
            <li key={id}>
              <label>
                <input
                  type="checkbox"
                  hidden={!toggle}
                  checked={ticked.includes(id)}
                  onChange={() => toggle?.(id)}
                />
                <Lines title={kind ? `${kind} ${model.version}` : id} detail={detail} />
                <b class="score">{headline(model.metrics)}</b>
              </label>
              {model.files["model.onnx"] && (
                <Button aria-label={`Use ${id}`} onClick={() => onUse(model)}>
                  Use
                </Button>
              )}
            </li>
          );
        })}
      </ul>
      {shown < models.length && <Button onClick={() => setShown(shown + PAGE)}>Show more</Button>}
    </Card>
  );
}

function Ensemble({ members, datasets, onSaved }) {
  const [result, setResult] = useState();
  if (members.length < 2)
    return <p class="muted hint">Tick two or more models to make an ensemble.</p>;
  const owner = members.find((one) => one.dataset)?.dataset;
  const rules = [
    ["average", "Average"],
    ...(members[0].task === "classify" ? [["vote", "Vote"]] : []),
  ];

  async function create(asked) {
    setResult({ asked, ...(await post("/model/create-ensemble", asked)) });
    if (asked.save) await onSaved();
  }

  const score = (form) =>
    create({
      dataset: owner ?? form.get("dataset"),
      members: members.map(({ name, version }) => ({ name, version })),
      rule: form.get("rule"),
      save: false,
    });

  return (
    <Card title="Ensemble" aside={`of ${members.length} models`}>
      <Form action="Score ensemble" onSubmit={score} onChange={() => setResult(undefined)}>
        {!owner && (
          <Choice
            wide
            label="Score on"
            name="dataset"
            options={datasets.map(({ name }) => [name, name])}
          />
        )}
        <Choice wide label="Rule" name="rule" options={rules} />
      </Form>
      {result && <Scores metrics={result.metrics} where="that the service holds out" />}
      {result?.name && <p class="notice good">Saved as {pinned(result)}.</p>}
      {result && !result.name && (
        <Button class="main" onClick={() => create({ ...result.asked, save: true })}>
          Save ensemble
        </Button>
      )}
    </Card>
  );
}
