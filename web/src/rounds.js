// Working in a training's rounds. `join` in mapfit/service/device.py is its twin.

import { proxy } from "comlink";
import { post, Refused, request, Unreachable } from "./service.js";
import { trainer } from "./workers.js";

const pause = (seconds) => new Promise((resume) => setTimeout(resume, 1000 * seconds));

/** Work until the training ends or `signal` aborts. `tell` gets each change of state. */
export async function join(training, name, signal, tell) {
  const device = `${name.slice(0, 80)} ${crypto.getRandomValues(new Uint32Array(1))[0].toString(16)}`;

  /** Every request can be repeated, so a lost connection costs only time. */
  async function patiently(ask) {
    while (!signal.aborted) {
      try {
        return await ask();
      } catch (error) {
        if (!(error instanceof Unreachable || [429, 503].includes(error.status))) throw error;
        tell({ text: "Waiting for the service" });
        await pause(2);
      }
    }
  }

  async function work({ lease, round }) {
    const slice = await patiently(() => request("GET", "/round/work", { query: { lease } }));
    const report = proxy(({ done }) => {
      tell({ text: `Training in round ${round}`, done });
      return !signal.aborted;
    });
    const result = slice && (await trainer.work(slice, report));
    const verdict = result && (await patiently(() => post("/round/submit", { lease, ...result })));
    if (verdict) tell({ text: `Round ${round}: ${verdict.reason ?? verdict.state}`, verdict });
  }

  while (!signal.aborted) {
    const answer = await patiently(() => post("/round/lease", { training, device }));
    if (answer?.state === "wait") {
      tell({ text: `Waiting for the others in round ${answer.round}` });
      await pause(1);
    } else if (answer?.state === "leased") {
      await work(answer).catch((error) => {
        const isLate = error instanceof Refused && [404, 409].includes(error.status);
        if (!isLate) throw error;
      });
    } else return;
  }
}
