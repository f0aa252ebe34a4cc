import { figure } from "../format.js";

const [WIDTH, HEIGHT, MARGIN] = [320, 110, 7];

/** Losses so far, of `length` in all. `unit` names the steps. */
export function Curve({ losses, length, unit }) {
  const [least, most] = [Math.min(...losses), Math.max(...losses)];
  const points = losses.map((loss, place) => [
    MARGIN + ((WIDTH - 2 * MARGIN) * place) / Math.max(length - 1, 1),
    MARGIN + ((HEIGHT - 4 * MARGIN) * (most - loss)) / (most - least || 1),
  ]);
  const last = points.at(-1);
  return (
    <figure class="curve">
      <svg viewBox={`0 0 ${WIDTH} ${HEIGHT}`} role="img" aria-label={`Loss by ${unit}`}>
        {last && <polygon points={[[MARGIN, HEIGHT], ...points, [last[0], HEIGHT]].join(" ")} />}
        <polyline points={points.join(" ")} />
        {last && <circle cx={last[0]} cy={last[1]} r="4" />}
      </svg>
      <figcaption>
        <span>
          Loss {figure(losses[0])}
          {losses.length > 1 && ` → ${figure(losses.at(-1))}`}
        </span>
        <span>
          {unit} {losses.length} of {length}
        </span>
      </figcaption>
    </figure>
  );
}
