import { useEffect, useRef, useState } from "preact/hooks";
import { counted, headline } from "../format.js";
import { useAction, useAnswer } from "../hooks.js";
import { Curve } from "../parts/Curve.jsx";
import { Amount, Button, Card, Form, Lines, Problem } from "../parts/controls.jsx";
import {
  DatasetChoice,
  RecipeFields,
  recipeIn,
  SettingsFields,
  settingsIn,
} from "../parts/options.jsx";
import { join } from "../rounds.js";
import { post } from "../service.js";

const REFRESH_MILLISECONDS = 2000;

export function Rounds({ grant, data, isShown, onUse }) {
  const { value: trainings, error, reload } = useAnswer("/round/list", {}, isShown);
  useEffect(() => {
    const timer = isShown && setInterval(reload, REFRESH_MILLISECONDS);
    return () => clearInterval(timer);
  }, [isShown, reload]);

  async function start(form) {
    const [dataset, rounds, devices] = [
      form.get("dataset"),
      +form.get("rounds"),
      +form.get("devices"),
    ];
    await post("/round/start", {
      dataset,
      rounds,
      devices,
      recipe: recipeIn(form),
      settings: settingsIn(form),
    });
    await reload();
    scrollTo(0, 0);
  }

  return (
    <>
      <Problem text={error} />
      {trainings?.length === 0 && (
        <Card title="No training yet">
          <p class="muted">
            In each round, devices improve one network on different rows, and the service averages
            what they return. An admin starts a training.
          </p>
        </Card>
      )}
      {trainings?.map((one) => (
        <Training key={one.training} plan={one} {...{ grant, reload, onUse }} />
      ))}
      {grant.role === "admin" && data.chosen && (
        <Card title="New training">
          <Form action="Start training" onSubmit={start}>
            <DatasetChoice {...data} />
            <Amount label="Rounds" name="rounds" initial="10" max="1000" />
            <Amount label="Slices a round" name="devices" initial="4" max="1000" />
            <RecipeFields dataset={data.chosen.name} />
            <SettingsFields epochs="2" />
          </Form>
        </Card>
      )}
    </>
  );
}

function Training({ plan, grant, reload, onUse }) {
  const { training, dataset, history, state } = plan;
  const { busy, error, act } = useAction();
  const [status, setStatus] = useState({});
  const [given, setGiven] = useState(0);
  const leaving = useRef();
  const best = history.findLast((entry) => entry.version);

  async function takePart() {
    leaving.current = new AbortController();
    const awake = await navigator.wakeLock?.request().catch(console.warn);
    try {
      await join(training, grant.device, leaving.current.signal, (now) => {
        setStatus(now);
        if (now.verdict?.state === "accepted") setGiven((count) => count + 1);
      });
    } finally {
      await Promise.all([awake?.release(), reload()]);
    }
  }

  const isRunning = state === "running";
  const where = isRunning
    ? `Round ${plan.round}: ${plan.returned} of ${plan.devices} slices are back`
    : `Ended after ${counted(history.length, "round")}`;
  return (
    <Card title={`Training ${training}`} aside={state}>
      <div class="split">
        <Lines title={dataset} detail={where} />
        {best && <b class="score">{headline(best.metrics)}</b>}
      </div>
      {history.length > 0 && (
        <Curve losses={history.map(({ loss }) => loss)} length={plan.rounds} unit="round" />
      )}
      {busy && <progress value={status.done ?? 0} />}
      {busy && <p class="muted">{status.text}</p>}
      {given > 0 && <p class="notice good">This device has trained {counted(given, "slice")}.</p>}
      <Problem text={error} />
      <div class="buttons">
        {busy && <Button onClick={() => leaving.current.abort()}>Leave</Button>}
        {isRunning && !busy && grant.role !== "reader" && (
          <Button class="main" onClick={() => void act(takePart)}>
            Join
          </Button>
        )}
        {best && (
          <Button
            onClick={() =>
              onUse({ name: plan.model, version: best.version, kind: "rounds", dataset })
            }
          >
            Use
          </Button>
        )}
        {isRunning && grant.role === "admin" && (
          <Button onClick={() => post("/round/stop", { training }).then(reload)}>End</Button>
        )}
      </div>
    </Card>
  );
}
