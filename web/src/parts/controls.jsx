import { sentence } from "../format.js";
import { useAction } from "../hooks.js";

export const Card = ({ title, aside, children }) => (
  <section class="card" aria-label={title}>
    <header>
      <h2>{title}</h2>
      {aside && <span class="muted">{aside}</span>}
    </header>
    {children}
  </section>
);

export const Problem = ({ text }) =>
  text ? (
    <p class="notice problem" role="alert">
      {sentence(text)}
    </p>
  ) : null;

/** `initial` is its first value. */
export const Field = ({ label, initial, wide, ...input }) => (
  <label class={wide ? "field wide" : "field"}>
    <span>{label}</span>
    <input defaultValue={initial} autocapitalize="off" autocomplete="off" {...input} />
  </label>
);

export const Amount = (field) => <Field type="number" required min="1" {...field} />;

/** `options` are [value, text] pairs. */
export const Choice = ({ label, options, wide, ...select }) => (
  <label class={wide ? "field wide" : "field"}>
    <span>{label}</span>
    <select aria-label={label} {...select}>
      {options.map(([value, text]) => (
        <option key={value} value={value}>
          {text}
        </option>
      ))}
    </select>
  </label>
);

export const More = ({ title, children }) => (
  <details class="wide">
    <summary>{title}</summary>
    <div class="fields">{children}</div>
  </details>
);

/** `onSubmit` gets the form's data. While it runs the button rests, and its error is shown. */
export function Form({ action, onSubmit, disabled, children, ...form }) {
  const { busy, error, act } = useAction();
  function submit(event) {
    event.preventDefault();
    const data = new FormData(event.currentTarget);
    act(() => onSubmit(data));
  }
  return (
    <form class="fields" onSubmit={submit} {...form}>
      {children}
      <button type="submit" class="main wide" disabled={busy || disabled} aria-busy={busy}>
        {action}
      </button>
      <Problem text={error} />
    </form>
  );
}

export function Button({ onClick, children, ...button }) {
  const { busy, error, act } = useAction();
  return (
    <>
      <button
        type="button"
        disabled={busy}
        aria-busy={busy}
        onClick={() => act(onClick)}
        {...button}
      >
        {children}
      </button>
      <Problem text={error} />
    </>
  );
}

export const Remove = ({ what, onClick }) => (
  <Button class="remove" aria-label={`Remove ${what}`} onClick={onClick}>
    ×
  </Button>
);

export const Lines = ({ title, detail }) => (
  <span class="lines">
    <b>{title}</b>
    <small>{detail}</small>
  </span>
);
