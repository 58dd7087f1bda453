/** The sortable table of trainable tensors. */
import { type Child, h, setChildren } from "../shared/dom";
import {
  formatCount,
  formatNumber,
  formatPercent,
  formatShape,
  formatSize,
  sizeOf,
} from "./format";
import type { Lens } from "./lens";
import { button, hint, icon } from "./parts";
import type { ParameterRow, Summary } from "./types";

const MOST_ROWS = 500;

interface Column {
  label: string;
  key(row: ParameterRow): number | string;
  cell(row: ParameterRow): Child;
}

function statistic(label: string, value: (of: Summary) => number, show = formatNumber): Column {
  return {
    label,
    key: ({ gradient }) => (gradient && !isNaN(value(gradient)) ? value(gradient) : -Infinity),
    cell: ({ gradient }) => (gradient && !isNaN(value(gradient)) ? show(value(gradient)) : "–"),
  };
}

function columnsFor(lens: Lens): Column[] {
  const name = ({ node, name, severity }: ParameterRow) => [
    button(
      name.split(/(?<=\.)/).map((part) => [part, h("wbr")]),
      () => lens.reveal(node),
      { class: "al-link" },
    ),
    severity && h("span", { "data-severity": severity, title: severity }, icon(severity)),
  ];
  const norm = ({ gradient, state }: ParameterRow) =>
    h("span", { class: "al-size", "data-state": state }, formatSize(sizeOf(gradient)));
  return [
    { label: "Name", key: (row) => row.name, cell: name },
    { label: "Shape", key: (row) => row.count, cell: (row) => formatShape(row.shape) },
    {
      label: "Grad norm",
      key: (row) => (row.state === "non-finite" ? Infinity : (row.gradient?.norm ?? -1)),
      cell: norm,
    },
    statistic("Mean", (gradient) => gradient.mean),
    statistic("Min", (gradient) => gradient.min),
    statistic("Max", (gradient) => gradient.max),
    statistic("Zeros", (gradient) => gradient.zeros / gradient.count, formatPercent),
  ];
}

export function parameterTable(lens: Lens, rows: ParameterRow[]): Child {
  const columns = columnsFor(lens);
  const total = lens.overview.parameter_count;
  const body = h("tbody");
  const fill = () => {
    const cells = (row: ParameterRow) => columns.map((column) => h("td", {}, column.cell(row)));
    setChildren(
      body,
      rows.slice(0, MOST_ROWS).map((row) => h("tr", {}, cells(row))),
    );
  };
  const collator = new Intl.Collator("en", { numeric: true });
  const sort = (column: Column, header: HTMLElement) => {
    const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of headers) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    rows = rows.toSorted((first, second) => {
      const [a, b] = [column.key(first), column.key(second)];
      const order = typeof a === "string" ? collator.compare(a, String(b)) : a - Number(b);
      return sign * (order || 0);
    });
    fill();
  };
  const headers = columns.map((column) => {
    const header: HTMLElement = h(
      "th",
      { scope: "col" },
      button(column.label, () => sort(column, header), { class: "al-sorter" }),
    );
    return header;
  });
  fill();
  const head = h("thead", {}, h("tr", {}, headers));
  return [
    h("table", { class: "al-table al-parameters", "aria-label": "Parameters" }, head, body),
    total > MOST_ROWS &&
      hint(`The first ${MOST_ROWS} of ${formatCount(total)}. Sort to see others.`),
    total > rows.length && hint(`This saved lens holds ${formatCount(rows.length)} of them.`),
  ];
}
