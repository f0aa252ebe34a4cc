// Both start with the page, so that they are there when the network is not.

import { wrap } from "comlink";

export const trainer = wrap(new Worker(new URL("trainer.js", import.meta.url), { type: "module" }));
export const runner = wrap(new Worker(new URL("runner.js", import.meta.url), { type: "module" }));
