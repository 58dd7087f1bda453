/** The inspector's tabs on what a node computes. */
import type { InspectorTab } from "../lens/tabs";
import { renderCheck } from "./check";
import { renderFormula } from "./formula";
import { renderJacobian } from "./jacobian";
import styles from "./node-views.css";

export const nodeViewTabs: InspectorTab[] = [
  { id: "formula", label: "Formula", styles, render: renderFormula },
  { id: "check", label: "Check", styles, render: renderCheck },
  { id: "jacobian", label: "Jacobian", styles, render: renderJacobian },
];
