import { useState } from "preact/hooks";
import { count, counted, figure, share } from "../format.js";
import { ofConfusion, RATES } from "../metrics.js";
import { Amount, More } from "./controls.jsx";

const MOST_CLASSES = 30;

const Tiles = ({ tiles }) => (
  <dl class="tiles wide">
    {tiles.map(([name, value]) => (
      <div key={name}>
        <dt>{name}</dt>
        <dd>{value}</dd>
      </div>
    ))}
  </dl>
);

const Table = ({ caption, head, rows }) => (
  <div class="scroll wide">
    <table>
      <caption>{caption}</caption>
      <tr>
        <td />
        {head.map((name) => (
          <th key={name} scope="col">
            {name}
          </th>
        ))}
      </tr>
      {rows.map(([name, cells]) => (
        <tr key={name}>
          <th scope="row">{name}</th>
          {cells}
        </tr>
      ))}
    </table>
  </div>
);

function Confusion({ confusion, classes }) {
  const shaded = (row, actual) => {
    const total = row.reduce((a, b) => a + b) || 1;
    return row.map((cell, place) => (
      <td
        key={classes[place]}
        class={place === actual ? "hit" : "miss"}
        style={{ "--share": cell / total }}
      >
        {count(cell)}
      </td>
    ));
  };
  const rows = confusion.map((row, place) => [classes[place], shaded(row, place)]);
  return <Table caption="True class (rows) by predicted class" head={classes} rows={rows} />;
}

const COUNTS = {
  true_positives: "TP",
  false_positives: "FP",
  false_negatives: "FN",
  true_negatives: "TN",
};

function ClassScores({ metrics }) {
  const [beta, setBeta] = useState(2);
  const classes = metrics.per_class.map((one) => String(one.class));
  const { fbeta } = ofConfusion(metrics.confusion, classes, beta);
  const rates = (...names) =>
    names.map((name) => [RATES[name], share({ ...metrics, fbeta }[name])]);
  const cells = (one) => Object.keys(COUNTS).map((key) => <td key={key}>{count(one[key])}</td>);
  return (
    <>
      <Tiles
        tiles={[["Accuracy", share(metrics.accuracy)], ...rates("precision", "recall", "f1")]}
      />
      {classes.length <= MOST_CLASSES && (
        <Confusion confusion={metrics.confusion} classes={classes} />
      )}
      <More title="More scores">
        <p class="muted wide">
          {classes.length === 2
            ? `Rates are those of the class ${classes[1]}.`
            : "Rates are means over the classes."}
        </p>
        <Tiles
          tiles={[
            ["Matthews correlation", metrics.mcc.toFixed(3)],
            ...rates("g_measure", "false_positive_rate", "false_negative_rate", "fbeta"),
          ]}
        />
        <Amount
          label="Beta"
          initial={beta}
          min="0"
          step="any"
          onInput={(event) => setBeta(+event.target.value)}
        />
        <Table
          caption="True and false positives and negatives"
          head={Object.values(COUNTS)}
          rows={metrics.per_class.map((one, place) => [classes[place], cells(one)])}
        />
      </More>
    </>
  );
}

/** `where` says which rows were scored. */
export function Scores({ metrics, where }) {
  const errors = { RMSE: metrics.rmse, MAE: metrics.mae, "R²": metrics.r2 };
  return (
    <div class="fields wide">
      <p class="muted wide">
        Scored on {counted(metrics.rows, "row")} {where}.
      </p>
      {metrics.confusion ? (
        <ClassScores metrics={metrics} />
      ) : (
        <Tiles tiles={Object.entries(errors).map(([name, value]) => [name, figure(value)])} />
      )}
    </div>
  );
}
