import { useCallback, useEffect, useState } from "preact/hooks";
import { get, Unreachable } from "./service.js";
import * as storage from "./storage.js";

/** Runs work for a control, and tracks whether it is under way or how it failed. */
export function useAction() {
  const [state, setState] = useState({});
  async function act(work) {
    setState({ busy: true });
    try {
      await work();
      setState({});
    } catch (error) {
      setState({ error: error.message });
    }
  }
  return { ...state, act };
}

/** The service's answer, asked anew whenever it is `wanted`. Offline, it is the last one. */
export function useAnswer(path, query, wanted = true) {
  const [state, setState] = useState({});
  const id = JSON.stringify([path, query]);
  const reload = useCallback(async () => {
    const known = await storage.one("answers", id);
    setState((old) => (old.id === id ? old : { id, value: known?.value }));
    try {
      const value = await get(...JSON.parse(id));
      setState((old) => (old.id === id ? { id, value } : old));
      await storage.keep("answers", { id, value });
    } catch (error) {
      const isQuiet = error instanceof Unreachable && known;
      setState((old) => ({ ...old, error: isQuiet ? null : error.message }));
    }
  }, [id]);
  useEffect(() => {
    if (wanted) reload();
  }, [wanted, reload]);
  return { ...(state.id === id && state), reload };
}

/** One of the device's stores, with the means to change it. */
export function useKept(store) {
  const [records, setRecords] = useState([]);
  const reload = useCallback(async () => setRecords(await storage.all(store)), [store]);
  useEffect(() => {
    reload();
  }, [reload]);
  return {
    records,
    keep: (record, bytes) => storage.keep(store, record, bytes).then(reload),
    drop: (id) => storage.drop(store, id).then(reload),
  };
}

export function useOnline() {
  const [isOnline, setOnline] = useState(navigator.onLine);
  useEffect(() => {
    for (const event of ["online", "offline"])
      addEventListener(event, () => setOnline(navigator.onLine));
  }, []);
  return isOnline;
}
