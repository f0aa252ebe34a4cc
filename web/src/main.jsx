import { render } from "preact";
import { App } from "./App.jsx";
import { Pair } from "./screens/Pair.jsx";
import { parsed, request, token, tokenIn } from "./service.js";
import "./style.css";

const show = (grant) => render(<App grant={grant} />, document.body);

/** A token is kept only once the service has accepted it. */
async function pair(link) {
  const bearer = tokenIn(link);
  const grant = parsed(await request("GET", "/token/whoami", { bearer }));
  localStorage.setItem("token", bearer);
  localStorage.setItem("grant", JSON.stringify(grant));
  show(grant);
}

/** A paired device opens at once. Only the service's own refusal sends it back to pairing. */
async function start() {
  const link = location.hash.startsWith("#token=") ? location.hash : token();
  history.replaceState(null, "", location.pathname);
  const grant = JSON.parse(localStorage.getItem("grant"));
  const ask = (problem) => render(<Pair onPair={pair} problem={problem} />, document.body);
  if (grant) show(grant);
  if (!link) return ask();
  await pair(link).catch((error) => (error.status === 401 || !grant) && ask(error.message));
}

addEventListener("hashchange", start);
start();
