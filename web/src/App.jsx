import { useEffect, useState } from "preact/hooks";
import { pinned } from "./format.js";
import { useAnswer, useKept, useOnline } from "./hooks.js";
import { Problem } from "./parts/controls.jsx";
import { Device } from "./screens/Device.jsx";
import { Models } from "./screens/Models.jsx";
import { Predict } from "./screens/Predict.jsx";
import { Rounds } from "./screens/Rounds.jsx";
import { Train } from "./screens/Train.jsx";
import { download } from "./service.js";
import { runner } from "./workers.js";

const TABS = {
  Train: [Train, "M4 4v16h16M8 6c1 8 4 10 12 10"],
  Models: [Models, "m12 4 9 4-9 4-9-4zM3 12l9 4 9-4M3 16l9 4 9-4"],
  Predict: [Predict, "M13 3 5 14h6l-1 7 9-12h-6z"],
  Rounds: [Rounds, "M20 12a8 8 0 1 1-3-6.2M18 2v4.5h-4.5"],
  Device: [
    Device,
    "M9 3h6a2 2 0 0 1 2 2v14a2 2 0 0 1-2 2H9a2 2 0 0 1-2-2V5a2 2 0 0 1 2-2zM11 18h2",
  ],
};

/** Every screen stays mounted, so that training goes on behind another. */
export function App({ grant }) {
  const [tab, setTab] = useState("Train");
  const [device, setDevice] = useState(
    localStorage.getItem("device") || grant.name.slice(0, 80) || "a phone",
  );
  const [[dataset, setDataset], [wanted, onChoose]] = [useState(), useState()];
  const [isOnline, models] = [useOnline(), useKept("models")];
  const { value: datasets = [], error, reload } = useAnswer("/data/list-dataset", {}, false);
  useEffect(() => void reload(), [tab, isOnline, reload]);

  function show(name) {
    setTab(name);
    scrollTo(0, 0);
  }

  async function onUse(model) {
    const { manifest, graph } = await download(model);
    const id = manifest.checksum;
    await runner.load(id, graph);
    const title = model.dataset
      ? `${model.dataset}: ${model.kind} ${model.version}`
      : pinned(model);
    await models.keep({ id, title, manifest }, graph);
    onChoose(id);
    show("Predict");
  }

  function onRename(name) {
    localStorage.setItem("device", name.trim());
    setDevice(name.trim() || "a phone");
  }

  const chosen = datasets.find(({ name }) => name === dataset) ?? datasets[0];
  const data = { datasets, chosen, reload, onChoose: setDataset };
  const shared = { grant: { ...grant, device }, data, models, wanted, onChoose, onUse, onRename };
  return (
    <>
      <header class="top">
        <img src="icon.svg" alt="" />
        <h1>{tab}</h1>
        <span class={isOnline ? "badge" : "badge off"}>{isOnline ? grant.role : "offline"}</span>
      </header>
      <main>
        <Problem text={tab === "Train" && error} />
        {Object.entries(TABS).map(([name, [Screen]]) => (
          <div key={name} class="screen" hidden={name !== tab}>
            <Screen {...shared} isShown={name === tab} />
          </div>
        ))}
      </main>
      <nav>
        {Object.entries(TABS).map(([name, [, icon]]) => (
          <button type="button" key={name} aria-current={name === tab} onClick={() => show(name)}>
            <svg viewBox="0 0 24 24" aria-hidden="true">
              <path d={icon} />
            </svg>
            {name}
          </button>
        ))}
      </nav>
    </>
  );
}
