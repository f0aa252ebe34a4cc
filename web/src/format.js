const whole = new Intl.NumberFormat("en");
const precise = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });

export const count = (value) => whole.format(Math.round(value));
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const figure = (value) => (value == null ? "–" : precise.format(value));
export const share = (value) => `${(100 * value).toFixed(1)}%`;
export const pinned = ({ name, version }) => `${name}@${version}`;

/** The one score by which a list compares models. */
export function headline({ accuracy, rmse }) {
  if (accuracy != null) return share(accuracy);
  return rmse == null ? "" : `RMSE ${figure(rmse)}`;
}

/** The service's refusals are clauses, to follow a program's name. */
export const sentence = (text) =>
  text[0].toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");
