/** The Jacobian tab: what one output element touches and, for a small node, the whole matrix. */
import type { MatrixView, Touched } from "../generated/node_views";
import { formatNumber } from "../lens/format";
import { fillWhenReady, hint, section } from "../lens/parts";
import type { TabContext } from "../lens/tabs";
import { type Child, h, setChildren } from "../shared/dom";
import { type Cells, cells } from "./cells";

export async function renderJacobian(panel: HTMLElement, context: TabContext): Promise<void> {
  const slots = context.node.outputs.flatMap((tensor, slot) => (tensor ? [slot] : []));
  const body = h("div");
  const choice = h(
    "select",
    {
      class: "al-input",
      "aria-label": "Output",
      onchange: () => void showOutput(body, Number(choice.value), context),
    },
    slots.map((slot) => h("option", { value: slot }, `Output ${slot}`)),
  );
  panel.append(h("div", { class: "al-nv" }, slots.length > 1 && choice, body));
  await showOutput(body, slots[0] ?? 0, context);
}

async function showOutput(body: HTMLElement, output: number, { node, view }: TabContext) {
  const shape = node.outputs[output]?.shape ?? [];
  if (shape.includes(0)) return setChildren(body, hint("The output is empty."));
  const touched = h("div", { role: "region", "aria-label": "Touched inputs" });
  const whole = h("div");
  let matrices: Cells[] = [];
  // The middle of an image shows a whole footprint; a corner would cut it off.
  let element = shape.map((size, axis) => (axis >= shape.length - 2 ? (size - 1) >> 1 : 0));

  const mark = () => {
    const [row, column] = [0, 0, ...element].slice(-2);
    picker.mark(row, column);
    fields.forEach((field, axis) => (field.value = String(element[axis])));
    const position = element.reduce((sum, at, axis) => sum * shape[axis] + at, 0);
    for (const matrix of matrices) matrix.mark(position);
  };
  const choose = (chosen: number[]) => {
    element = chosen.map((at, axis) => Math.max(0, Math.min(shape[axis] - 1, Math.trunc(at) || 0)));
    mark();
    return fillWhenReady(touched, async () => {
      const inputs = await view.request("node.touches", { node: node.id, output, element });
      return inputs.length ? inputs.map(footprint) : hint("The node sends no gradient.");
    });
  };
  const fields: HTMLInputElement[] = shape.map((size, axis) =>
    h("input", {
      class: "al-input al-nv-index",
      type: "number",
      min: 0,
      max: size - 1,
      "aria-label": `Output index on axis ${axis}`,
      onchange: () => void choose(fields.map((field) => field.valueAsNumber)),
    }),
  );
  const [rows, columns] = [1, 1, ...shape].slice(-2);
  const inPlane = (...at: number[]) => [...element.slice(0, -2), ...at].slice(-shape.length);
  const picker = cells({
    label: "Output elements",
    rows,
    columns,
    describe: (...at) => `[${inPlane(...at).join(", ")}]`,
    onPick: (...at) => void choose(inPlane(...at)),
  });
  picker.el.classList.add("al-nv-picker");

  setChildren(
    body,
    section(
      "Which inputs does this output element touch?",
      shape.length > 0 &&
        h("div", { class: "al-nv-action" }, picker.el, h("div", { class: "al-row" }, fields)),
      touched,
    ),
    whole,
  );
  await choose(element);
  await fillWhenReady(whole, async () => {
    const views = await view.request("node.jacobian", { node: node.id, output });
    matrices = views.map((each) => matrix(each, (row) => void choose(unravel(row, shape))));
    mark();
    if (!views.length) return hint("The whole Jacobian is too large to draw.");
    return section(
      "Whole Jacobian",
      hint("A row for each output element, a column for each input element."),
      views.map(({ name, values }, position) => [
        h("p", {}, h("b", {}, name), `: ${values.shape.join(" × ")}`),
        matrices[position].el,
      ]),
    );
  });
}

function footprint({ name, summary, plane, values, block }: Touched): Child {
  const heading = h("p", {}, h("b", {}, name), `: ${summary}`);
  if (!values) return heading;
  const [rows, columns] = values.shape;
  const picture = cells({
    label: `Derivative by ${name}`,
    rows,
    columns,
    values: values.data,
    describe: (row, column) =>
      `Row ${row * block[0]}, column ${column * block[1]}: ` +
      formatNumber(values.data[row * columns + column], 6),
  });
  return [heading, picture.el, !!plane && hint(plane)];
}

function matrix({ name, values }: MatrixView, onPick: (row: number) => void): Cells {
  const [rows, columns] = values.shape;
  return cells({
    label: `Jacobian by ${name}`,
    rows,
    columns,
    values: values.data,
    describe: (row, column) =>
      `Output ${row}, input ${column}: ${formatNumber(values.data[row * columns + column], 6)}`,
    onPick,
  });
}

function unravel(position: number, shape: number[]): number[] {
  return shape.map((size, axis) => {
    const stride = shape.slice(axis + 1).reduce((product, each) => product * each, 1);
    return Math.floor(position / stride) % size;
  });
}
