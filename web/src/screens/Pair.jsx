import { Card, Field, Form, Problem } from "../parts/controls.jsx";

export const Pair = ({ onPair, problem }) => (
  <main>
    <div class="welcome">
      <img src="icon.svg" alt="" />
      <h2>Train and run models on this device</h2>
      <p class="muted">Scan a pairing code with your camera, or paste its link here.</p>
    </div>
    <Card title="Pair">
      <Problem text={problem} />
      <Form action="Pair" onSubmit={(form) => onPair(form.get("link"))}>
        <Field wide required label="Link or token" name="link" spellcheck={false} />
      </Form>
      <p class="muted">
        Whoever runs the service gets a code from <code>mapfit token --qr</code>.
      </p>
    </Card>
  </main>
);
