import { useState } from "preact/hooks";
import { counted } from "../format.js";
import {
  Amount,
  Button,
  Card,
  Choice,
  Field,
  Form,
  Lines,
  More,
  Remove,
} from "../parts/controls.jsx";
import { post, request } from "../service.js";
import { erase } from "../storage.js";

const ROLES = {
  trainer: "Trainer: also uploads",
  reader: "Reader: only fetches",
  admin: "Admin: does everything",
};

export function Device({ grant, data, onRename }) {
  async function unpair() {
    if (!confirm("Erase the token, and every slice and model on this device?")) return;
    await erase();
    location.reload();
  }
  return (
    <>
      <Card title="This device" aside={grant.role}>
        <Field
          label="Its name on uploads"
          initial={grant.device}
          maxlength="80"
          onChange={(event) => onRename(event.target.value)}
        />
        <p class="muted">Paired until {new Date(1000 * grant.expires).toLocaleDateString()}.</p>
        {!isSecureContext && (
          <p class="notice">
            Over plain HTTP, this page works offline only while it stays open. Over HTTPS it can be
            installed.
          </p>
        )}
        <Button onClick={unpair}>Unpair and erase</Button>
      </Card>
      {grant.role === "admin" && <Datasets {...data} />}
      {grant.role === "admin" && <Invite />}
    </>
  );
}

function Datasets({ datasets, reload }) {
  async function add(form) {
    const { file, ...query } = Object.fromEntries(form);
    for (const name of ["ignore", "text", "categorical", "columns"]) {
      query[name] = query[name].split(",").map((word) => word.trim());
    }
    await request("POST", "/data/add-dataset", {
      query: { ...query, name: query.name || file.name },
      body: file,
    });
    await reload();
  }
  async function remove(dataset) {
    if (!confirm(`Remove the rows of ${dataset} from the service? Its models stay.`)) return;
    await request("DELETE", "/data/remove-dataset", { query: { dataset } });
    await reload();
  }
  return (
    <Card title="Data sets">
      <ul class="list">
        {datasets.map(({ name, label, training_rows, held_out_rows }) => (
          <li key={name}>
            <Lines
              title={name}
              detail={`${label} · ${counted(training_rows + held_out_rows, "row")}`}
            />
            <Remove what={name} onClick={() => remove(name)} />
          </li>
        ))}
      </ul>
      <Form action="Add data set" onSubmit={add}>
        <Field wide required type="file" label="CSV, Parquet or LIBSVM file" name="file" />
        <Field label="Name" name="name" maxlength="100" placeholder="the file's" />
        <Field label="Label column" name="label" placeholder="label" />
        <More title="Columns">
          <Field label="Ignore" name="ignore" placeholder="id, note" />
          <Field label="Free text" name="text" />
          <Field label="Categories" name="categorical" />
          <Field label="Names, if no header" name="columns" />
        </More>
      </Form>
    </Card>
  );
}

function Invite() {
  const [made, setMade] = useState();
  const create = async (form) => setMade(await post("/token/create", Object.fromEntries(form)));
  return (
    <Card title="Pair another device">
      <Form action="Show code" onSubmit={create}>
        <Choice wide label="Role" name="role" options={Object.entries(ROLES)} />
        <Field label="For whom" name="name" />
        <Amount label="Days" name="days" initial="30" max="3650" />
      </Form>
      {made && <img class="code" src={made.qr} alt="Pairing code" />}
      {made && <Field readonly label="Or send this link" value={made.link} />}
    </Card>
  );
}
