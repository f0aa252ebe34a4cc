// Requests to the service that served this page.

import { checksum } from "./tensors.js";

export class Refused extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export class Unreachable extends Error {
  constructor() {
    super("The service cannot be reached. What is on this device still works.");
  }
}

export const token = () => localStorage.getItem("token");

/** The token in a pairing link, or the text itself. */
export const tokenIn = (text) => text.split("#token=").at(-1).replace(/\s/g, "");

function address(path, query) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values ?? []].flat().flatMap((value) => (value === "" ? [] : [[name, value]])),
  );
  return `.${path}?${new URLSearchParams(pairs)}`;
}

/** Resolves to the answer's bytes. `body` is a file, or an object to send as JSON. */
export async function request(method, path, { query = {}, body, bearer = token() } = {}) {
  const isJson = body && !(body instanceof Blob);
  const headers = new Headers({
    Authorization: `Bearer ${encodeURIComponent(bearer)}`,
    "Content-Type": isJson ? "application/json" : "application/octet-stream",
  });
  let response, bytes;
  try {
    const sent = isJson ? JSON.stringify(body) : body;
    response = await fetch(address(path, query), { method, headers, body: sent });
    bytes = await response.arrayBuffer();
  } catch {
    throw new Unreachable();
  }
  if (response.ok) return bytes;
  if (response.headers.get("Content-Type") !== "application/json") throw new Unreachable();
  throw new Refused(response.status, parsed(bytes).detail);
}

export const parsed = (bytes) => JSON.parse(new TextDecoder().decode(bytes));
export const get = async (path, query) => parsed(await request("GET", path, { query }));
export const post = async (path, body) => parsed(await request("POST", path, { body }));

/** A model's manifest, and its graph if that matches the manifest's checksum. */
export async function download({ name, version }) {
  const manifest = await get("/model/get-model", { name, version, file: "manifest.json" });
  const graph = await request("GET", "/model/get-model", { query: { name, version } });
  if (checksum(new Uint8Array(graph)) !== manifest.files["model.onnx"].sha256) {
    throw new Error("The download does not match its checksum. Try again.");
  }
  return { manifest, graph };
}
