// What stays on the device. A record's bytes lie apart from it, so that listing is quick.

import { openDB } from "idb";

const STORES = ["slices", "trained", "models", "answers", "bytes"];
const database = openDB("mapfit", 1, {
  upgrade(fresh) {
    for (const store of STORES) fresh.createObjectStore(store);
  },
});

export async function keep(store, record, bytes) {
  const change = (await database).transaction([store, "bytes"], "readwrite");
  await Promise.all([
    change.objectStore(store).put({ kept: Date.now(), ...record }, record.id),
    bytes && change.objectStore("bytes").put(bytes, [store, record.id]),
    change.done,
  ]);
  if (bytes) navigator.storage?.persist();
}

export async function drop(store, id) {
  await (await database).delete(store, id);
  await (await database).delete("bytes", [store, id]);
}

export async function erase() {
  for (const store of STORES) await (await database).clear(store);
  localStorage.clear();
}

export const one = async (store, id) => (await database).get(store, id);
export const bytesOf = (store, id) => one("bytes", [store, id]);

/** The newest first. */
export const all = async (store) =>
  (await (await database).getAll(store)).sort((a, b) => b.kept - a.kept);
