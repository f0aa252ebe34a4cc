// Arrays on the wire, as in mapfit/service/tensors.py.

import { sha256 } from "@noble/hashes/sha2.js"; // A plain-HTTP page has no crypto.subtle.
import { bytesToHex } from "@noble/hashes/utils.js";

const TYPES = { F32: Float32Array, I32: Int32Array, U32: Uint32Array };

export const checksum = (bytes) => bytesToHex(sha256(bytes));

/** Views of a safetensors file's arrays, and what it says `about` them. */
export function opened(buffer) {
  const length = new DataView(buffer).getUint32(0, true);
  const text = new TextDecoder().decode(new Uint8Array(buffer, 8, length));
  const { __metadata__, ...entries } = JSON.parse(text);
  const arrays = Object.entries(entries).map(([name, { dtype, data_offsets }]) => {
    const [start, end] = data_offsets;
    return [name, new TYPES[dtype](buffer, 8 + length + start, (end - start) / 4)];
  });
  return { ...Object.fromEntries(arrays), about: JSON.parse(__metadata__.about) };
}

/** The fields with which weights are uploaded. */
export function sealed(weights, rows) {
  const data = new Uint8Array(Float32Array.from(weights).buffer);
  const entry = { dtype: "F32", shape: [weights.length], data_offsets: [0, data.length] };
  const header = new TextEncoder().encode(JSON.stringify({ weights: entry }));
  const file = new Uint8Array(8 + header.length + data.length);
  new DataView(file.buffer).setUint32(0, header.length, true);
  file.set(header, 8);
  file.set(data, 8 + header.length);
  const arrays = btoa(Array.from(file, (byte) => String.fromCharCode(byte)).join(""));
  return { arrays, sha256: checksum(file), rows };
}
